from libc.stdint cimport int64_t, uint64_t

from hal.runtime.context cimport Context
from hal.runtime.nest cimport Nest
from hal.runtime.sides cimport BlockSide


# Copies `count` pairs of blocks. Arrays of two are by side.
cdef struct Indexed:
    Nest block  # block 0 of each side
    int64_t count
    BlockSide sides[2]
    const char* indices[2]
    # Pair k uses block k of this side; its index only says whether the pair is left out.
    bint in_order[2]


cdef struct BadIndex:
    int64_t position  # -1 if there is none
    int side
    uint64_t bits

# Stores the indices of pairs [first, first + count) as native 64-bit numbers.
cdef void widen_indices(const Indexed* indexed, int side, int64_t first, int64_t count,
                        uint64_t* widened) noexcept nogil
# Whether no block number is both written and read. False also where that is too dear to find out.
cdef bint keeps_sides_apart(const Indexed* indexed) noexcept nogil

# These run on the pool. Not 0 if interrupted.
# Finds the first index that is out of range.
cdef int check_indices(Context* context, const Indexed* indexed, BadIndex* bad) noexcept nogil
# No block that is written may share a byte with one that is read. The last of repeated
# destinations wins, and a pair that has gone out of range since the check is left out.
# `is_serial` keeps it all on the calling thread, which does not look for interrupts meanwhile.
cdef int copy_indexed(Context* context, const Indexed* indexed, bint is_serial) noexcept nogil
