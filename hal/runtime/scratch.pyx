"""Working memory for each thread, for buffers too large for the stack of a thread that calls hal.

That stack may be only 128 KiB, as under musl. The memory is made at first use, and ends with the
thread.
"""
from libc.stdlib cimport free

from hal.native.vector cimport LINE


cdef extern from "<stdlib.h>" nogil:
    void* aligned_alloc(size_t alignment, size_t size)

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned pthread_key_t
    int pthread_key_create(pthread_key_t* key, void (*destroy)(void*) noexcept nogil)
    void* pthread_getspecific(pthread_key_t key)
    int pthread_setspecific(pthread_key_t key, const void* value)

cdef pthread_key_t key
if pthread_key_create(&key, free) != 0:
    raise MemoryError("the process has no key left for thread-specific data")


cdef char* thread_scratch() noexcept nogil:
    cdef void* scratch = pthread_getspecific(key)
    if scratch == NULL:
        scratch = aligned_alloc(LINE, SCRATCH_BYTES)
        if pthread_setspecific(key, scratch) != 0:
            free(scratch)
            return NULL
    return <char*>scratch
