"""The operations, run now."""
from hal.core.blocks cimport draft_copy_blocks
from hal.core.dispatch cimport draft_dispatch
from hal.core.draft cimport close_draft, Draft, open_draft
from hal.core.immediate cimport run_now
from hal.core.tiny cimport copied_tiny, copied_tiny_blocks, filled_tiny
from hal.core.transfers cimport draft_copy, draft_fill

cdef object ZERO = 0


def fill(dst, pattern, offset=0, length=None):
    """Repeat `pattern` over `length` bytes of `dst`, by default all from `offset`.

    For an array the pattern is a value, converted as `dst[...] = pattern` would. For untyped
    memory it is bytes of any length, a NumPy scalar, or an int from 0 to 255.
    """
    cdef Draft draft
    if offset is ZERO and length is None and filled_tiny(dst, pattern, True):
        return
    open_draft(&draft)
    try:
        draft_fill(&draft, dst, pattern, offset, length)
        run_now(&draft)
    finally:
        close_draft(&draft)


def copy(dst, src, dst_offset=0, src_offset=0, length=None):
    """Copy `src` to `dst`. They may overlap, and arrays may have any strides.

    Between arrays this is `np.copyto(dst, src.copy(), casting="no")`. Against untyped memory an
    array stands for its items in C order. Offsets and `length` count bytes.
    """
    cdef Draft draft
    if dst_offset is ZERO and src_offset is ZERO and length is None and copied_tiny(dst, src):
        return
    open_draft(&draft)
    try:
        draft_copy(&draft, dst, src, dst_offset, src_offset, length)
        run_now(&draft)
    finally:
        close_draft(&draft)


def copy_blocks(dst, src, dst_index=None, src_index=None, block_size=None, axis=0, skip=None):
    """Copy block `src_index[k]` of `src` to block `dst_index[k]` of `dst`, for each k.

    A block is an array's slice along `axis`, or `block_size` bytes. An index is a list or an
    integer array, and None stands for 0, 1, 2 and so on. A pair with an index equal to `skip` is
    left out, and of repeated destinations the last wins. A bad index writes nothing.
    """
    cdef Draft draft
    if (block_size is None and axis is ZERO and skip is None
            and copied_tiny_blocks(dst, src, dst_index, src_index)):
        return
    open_draft(&draft)
    try:
        draft_copy_blocks(&draft, dst, src, dst_index, src_index, block_size, axis, skip)
        run_now(&draft)
    finally:
        close_draft(&draft)


def dispatch(kernel, grid, *args, offset=None, workgroup_size=None):
    """Run `kernel` for each item of `grid`: 1 to 3 counts, or a buffer of three uint32.

    `args` are its bindings and constants. Indices start at `offset`.
    """
    cdef Draft draft
    open_draft(&draft)
    try:
        draft_dispatch(&draft, kernel, grid, args, offset, workgroup_size)
        run_now(&draft)
    finally:
        close_draft(&draft)
