"""The operations, run now."""
from hal.core.blocks cimport draft_copy_blocks
from hal.core.captured cimport wait_for_literal
from hal.core.checks cimport to_wait
from hal.core.dispatch cimport draft_dispatch
from hal.core.draft cimport close_draft, Draft, open_immediate_draft
from hal.core.guard cimport may_conflict
from hal.core.immediate cimport run_now
from hal.core.tiny cimport copied_tiny, copied_tiny_blocks, filled_tiny
from hal.core.transfers cimport draft_copy, draft_fill

cdef object ZERO = 0


def fill(dst, pattern, offset=0, length=None, *, wait=True):
    """Repeat `pattern` over `length` bytes of `dst`, by default all from `offset`.

    For an array the pattern is a value, converted as `dst[...] = pattern` would. For untyped
    memory it is bytes of any length, a NumPy scalar, or an int from 0 to 255.

    Like every immediate call, it first waits for queued work that conflicts with it, unless
    `wait` is false.
    """
    cdef Draft draft
    cdef bint may_wait = to_wait(wait)
    if offset is ZERO and length is None and not may_conflict() and filled_tiny(dst, pattern, True):
        return
    open_immediate_draft(&draft, may_wait)
    try:
        if may_wait and isinstance(pattern, (list, tuple)):
            wait_for_literal(pattern)
        draft_fill(&draft, dst, pattern, offset, length)
        run_now(&draft)
    finally:
        close_draft(&draft)


def copy(dst, src, dst_offset=None, src_offset=None, length=None, *, wait=True):
    """Copy `src` to `dst`. They may overlap, and arrays may have any strides.

    Between arrays this is `np.copyto(dst, src.copy(), casting="no")`. Against untyped memory, or
    with an offset or `length`, which count bytes, an array stands for its items in C order.
    """
    cdef Draft draft
    cdef bint may_wait = to_wait(wait)
    if dst_offset is src_offset is length is None and not may_conflict() and copied_tiny(dst, src):
        return
    open_immediate_draft(&draft, may_wait)
    try:
        draft_copy(&draft, dst, src, dst_offset, src_offset, length)
        run_now(&draft)
    finally:
        close_draft(&draft)


def copy_blocks(dst, src, dst_index=None, src_index=None, block_size=None, axis=0, skip=None, *,
                wait=True):
    """Copy block `src_index[k]` of `src` to block `dst_index[k]` of `dst`, for each k.

    A block is an array's slice along `axis`, or `block_size` bytes. An index is a list or an
    integer array, and None stands for 0, 1, 2 and so on. A pair with an index equal to `skip` is
    left out, and of repeated destinations the last wins. A bad index writes nothing.
    """
    cdef Draft draft
    cdef bint may_wait = to_wait(wait)
    if (block_size is None and axis is ZERO and skip is None and not may_conflict()
            and copied_tiny_blocks(dst, src, dst_index, src_index)):
        return
    open_immediate_draft(&draft, may_wait)
    try:
        for index in (dst_index, src_index) if may_wait and may_conflict() else ():
            if isinstance(index, (list, tuple)):
                wait_for_literal(index)
        draft_copy_blocks(&draft, dst, src, dst_index, src_index, block_size, axis, skip)
        run_now(&draft)
    finally:
        close_draft(&draft)


def dispatch(kernel, grid, *args, offset=None, workgroup_size=None, wait=True):
    """Run `kernel` for each item of `grid`: 1 to 3 counts, or a buffer of three uint32.

    `args` are its bindings and constants. Indices start at `offset`.
    """
    cdef Draft draft
    cdef bint may_wait = to_wait(wait)
    open_immediate_draft(&draft, may_wait)
    try:
        draft_dispatch(&draft, kernel, grid, args, offset, workgroup_size)
        run_now(&draft)
    finally:
        close_draft(&draft)
