# The two sides of a copy.
from libc.stdint cimport int32_t, int64_t


cdef enum:
    DST_SIDE = 0
    SRC_SIDE = 1


# How one side of an indexed copy finds its blocks.
cdef struct BlockSide:
    int64_t block_count  # every index must be below it
    int64_t block_stride  # in bytes, as is index_stride; either may be zero or negative
    int64_t index_stride
    int64_t skip  # if `skips`, a pair whose index widens to these bits is left out
    int32_t index_size  # 1, 2, 4 or 8; 0 if the index is absent
    bint is_signed
    bint is_swapped  # not in this machine's byte order
    bint skips
