# A set of byte ranges that finds those overlapping a given one: a treap, by start, in which each
# entry knows the furthest end below it. The caller owns the entries and does the locking.
from libc.stdint cimport uint64_t

from hal.core.command cimport Access


cdef struct Interval:
    Access access
    void* owner
    Interval* children[2]
    uint64_t furthest
    bint is_listed


cdef struct Intervals:
    Interval* roots[2]  # the reads and the writes

cdef void add_interval(Intervals* intervals, Interval* entry) noexcept nogil
cdef void remove_interval(Intervals* intervals, Interval* entry) noexcept nogil  # if it is listed
# Stores up to `most` of the entries that conflict with `access`, and counts them.
cdef int find_conflicts(const Intervals* intervals, const Access* access, Interval** found,
                        int most) noexcept nogil
