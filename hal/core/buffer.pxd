from hal.core.mapping cimport Mappable


cdef class Buffer(Mappable):
    cdef readonly object allocator

    # An empty object of this class, which subspan() fills in. Its `owner` keeps the bytes alive.
    cdef Buffer new_span(self)
