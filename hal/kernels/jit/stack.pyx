"""Tells compiled code where its thread's stack ends, so that a recursion can stop short of that."""
from libc.stdint cimport uintptr_t


cdef extern from "sync.h":
    const size_t HAL_MAX_STACK


cdef extern from "<pthread.h>" nogil:
    """static _Thread_local uintptr_t stack_end_here;"""
    uintptr_t stack_end_here  # 0 until the thread first asks

    ctypedef struct pthread_attr_t:
        pass
    ctypedef unsigned long pthread_t

    pthread_t pthread_self()
    int pthread_getattr_np(pthread_t thread, pthread_attr_t* attributes)
    int pthread_attr_getstack(pthread_attr_t* attributes, void** lowest, size_t* size)
    int pthread_attr_destroy(pthread_attr_t* attributes)


cdef uintptr_t stack_end() noexcept nogil:
    """Return the lowest address that the stack should reach, or 1 if that is not known."""
    global stack_end_here
    cdef pthread_attr_t attributes
    cdef void* lowest
    cdef size_t size
    if stack_end_here == 0:
        stack_end_here = 1
        if pthread_getattr_np(pthread_self(), &attributes) == 0:
            pthread_attr_getstack(&attributes, &lowest, &size)
            pthread_attr_destroy(&attributes)
            # Under `ulimit -s unlimited`, memory would run out first.
            stack_end_here = <uintptr_t>lowest + size - min(size, HAL_MAX_STACK)
    return stack_end_here


STACK_END_ADDRESS = <uintptr_t>&stack_end
