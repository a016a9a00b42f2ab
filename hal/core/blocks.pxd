# A BLOCKS command copies `count` blocks, the k-th from source block src_index[k] to destination
# block dst_index[k]. Regions 0 and 1 are the destination and the source, with one item size; the
# Operation's shape and their strides are those of one block, which may be empty. Regions 2 and 3
# are their indices. A list is captured as int64 and has been checked; an absent index is an empty
# region, and stands for k.
from libc.stdint cimport int32_t, int64_t

from hal.core.draft cimport Draft


cdef enum:
    DST_SIDE = 0  # each side is also the number of its region
    SRC_SIDE = 1
    FIRST_INDEX_REGION = 2


cdef struct BlockSide:
    int64_t block_count  # every index must be below it
    int64_t block_stride  # in bytes, as is index_stride; either may be zero or negative
    int64_t index_stride
    int64_t skip  # if `skips`, a pair whose index widens to these bits is left out unchecked
    int32_t index_size  # 1, 2, 4 or 8; 0 if the index is absent
    bint is_signed
    bint is_swapped  # not in this machine's byte order
    bint skips


cdef struct BlockParameters:
    int64_t count
    BlockSide sides[2]

cdef int draft_copy_blocks(Draft* draft, object dst, object src, object dst_index,
                           object src_index, object block_size, object axis,
                           object skip) except -1
