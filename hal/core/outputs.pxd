from hal.core.program cimport Program


# Refuses a program, with its bindings filled in, in which two outputs of one command overlap.
cdef int require_disjoint_outputs(Program program) except -1
