# A BLOCKS command copies `count` blocks, the k-th from source block src_index[k] to destination
# block dst_index[k]. Regions 0 and 1 are the destination and the source, with one item size; the
# Operation's shape and their strides are those of one block, which may be empty. Regions 2 and 3
# are their indices. A list is captured as int64 and has been checked; an absent index is an empty
# region, and stands for k.
from libc.stdint cimport int64_t, uint64_t

from hal.core.draft cimport Draft
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE, BlockSide


cdef enum:
    FIRST_INDEX_REGION = 2


cdef struct BlockParameters:
    int64_t count
    BlockSide sides[2]

cdef int draft_copy_blocks(Draft* draft, object dst, object src, object dst_index,
                           object src_index, object block_size, object axis,
                           object skip) except -1
# Writes why an index, widened to `bits`, is refused. `message` has room for MESSAGE_SIZE bytes.
cdef void describe_bad_index(char* message, const BlockSide* layout, int side, int64_t position,
                             uint64_t bits) noexcept nogil
