# A mutex for short sections that never touch Python. All zeros is unlocked.
from hal.native.sync cimport Atomic, load_relaxed, relax, replace_seq, sleep_while, swap_seq, wake


cdef struct Lock:
    Atomic state  # 0 free, 1 held, 2 held with sleepers


cdef inline void lock(Lock* mutex) noexcept nogil:
    cdef int _attempt
    for _attempt in range(100):
        if load_relaxed(&mutex.state) == 0 and replace_seq(&mutex.state, 0, 1):
            return
        relax()
    while swap_seq(&mutex.state, 2) != 0:
        sleep_while(&mutex.state, 2, -1)


cdef inline void unlock(Lock* mutex) noexcept nogil:
    if swap_seq(&mutex.state, 0) == 2:
        wake(&mutex.state, 1)
