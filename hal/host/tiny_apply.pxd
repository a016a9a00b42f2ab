from hal.core.apply cimport MakeOutput


# Does the work and returns the output, or does nothing and returns None to leave it to a command.
cdef object applied_tiny(object function, tuple inputs, object out, MakeOutput make_output)
