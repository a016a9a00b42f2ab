from hal.core.program cimport Program


# The dependency graph of a sealed program, in Graphviz's language. `tiled` shows its chains.
cdef str program_to_dot(Program program, bint tiled, object label)
