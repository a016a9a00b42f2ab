from hal.core.command cimport Access
from hal.core.footprint cimport Footprint


# What a node keeps alive until it has settled.
cdef class Payload:
    cdef Footprint known_footprint

    cdef Footprint footprint(self)  # None if it touches no bytes that hal knows of
    # Stores at most MOST_REGIONS ranges that cover the footprint, and counts them.
    cdef int outline(self, Access* ranges) except -1
    cdef str describe(self)
    cdef list owners(self)  # what `hold` gave for each of its operands, among other things


cdef bytes to_c_text(str text)
