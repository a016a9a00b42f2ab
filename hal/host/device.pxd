from hal.core.device cimport Device


cdef class HostDevice(Device):
    pass


# What hal.device() returns: the same device each time, until someone closes it.
cpdef HostDevice default_device()
