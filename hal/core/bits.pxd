# The values of flags.py that native code tests.

cdef enum:  # MemoryType
    HOST_VISIBLE = 1
    HOST_COHERENT = 2
    ANY_MEMORY_TYPE = 63

cdef enum:  # MemoryAccess
    READ = 1
    WRITE = 2
    DISCARD = 4
    ANY_ACCESS = 7

cdef enum:  # BufferUsage
    FOR_CONSTANT = 1
    FOR_TRANSFER = 2
    FOR_MAPPING = 4
    FOR_DISPATCH = 8
    ANY_USAGE = 15

cdef enum:
    POISON = 0xCD  # what HAL_DEBUG=1 writes over discarded bytes
