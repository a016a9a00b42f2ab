# When a waiter looks again at whether its wait can end. A look may cost as much as there is work,
# so looks grow rarer and a blocked process comes to rest.
from libc.stdint cimport int64_t

from hal.native.sync cimport now
from hal.runtime.tuning cimport POLL_NANOSECONDS


cdef struct Review:
    int64_t waiting_since
    int64_t due


cdef inline Review first_review() noexcept nogil:
    cdef int64_t moment = now()
    return Review(moment, moment + POLL_NANOSECONDS)


cdef inline void put_off(Review* review, int64_t last_began) noexcept nogil:
    cdef int64_t moment = now()
    review.due = moment + max(moment - review.waiting_since, 20 * (moment - last_began))
