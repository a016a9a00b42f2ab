from hal.core.loop cimport Loop


# For a call with a scalar that is not quickly stored. If it compares integers with a Python int
# that their dtype cannot hold, returns a loop like `loop` that writes the one answer; else None.
cdef Loop constant_comparison(object function, Loop loop, tuple inputs)
