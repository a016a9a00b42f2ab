from hal.core.footprint cimport Footprint


# What a node keeps alive until it has settled.
cdef class Payload:
    cdef Footprint known_footprint

    cdef Footprint footprint(self)  # None if it touches no bytes that hal knows of
    cdef str describe(self)


cdef bytes to_c_text(str text)
