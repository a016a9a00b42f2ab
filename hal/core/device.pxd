from hal.core.backend cimport Backend


cdef class Device(Backend):
    cdef readonly str name
    cdef readonly object allocator
    cdef bint was_shut_down

    # Called once by close(), after the device's queued work has ended.
    cdef int shut_down(self) except -1
