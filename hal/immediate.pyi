from typing import SupportsIndex

from hal._types import Grid, Index, Operand, Shape
from hal.core.executable import Kernel

def fill(
    dst: Operand,
    pattern: object,
    offset: SupportsIndex = 0,
    length: SupportsIndex | None = None,
    *,
    wait: bool = True,
) -> None:
    """Repeat `pattern` over `length` bytes of `dst`, by default all from `offset`.

    For an array the pattern is a value, converted as `dst[...] = pattern` would. For untyped
    memory it is bytes of any length, a NumPy scalar, or an int from 0 to 255.

    Like every immediate call, it first waits for queued work that conflicts with it, unless
    `wait` is false.
    """

def copy(
    dst: Operand,
    src: Operand,
    dst_offset: SupportsIndex | None = None,
    src_offset: SupportsIndex | None = None,
    length: SupportsIndex | None = None,
    *,
    wait: bool = True,
) -> None:
    """Copy `src` to `dst`. They may overlap, and arrays may have any strides.

    Between arrays this is `np.copyto(dst, src.copy(), casting="no")`. Against untyped memory, or
    with an offset or `length`, which count bytes, an array stands for its items in C order.
    """

def copy_blocks(
    dst: Operand,
    src: Operand,
    dst_index: Index | None = None,
    src_index: Index | None = None,
    block_size: SupportsIndex | None = None,
    axis: SupportsIndex = 0,
    skip: SupportsIndex | None = None,
    *,
    wait: bool = True,
) -> None:
    """Copy block `src_index[k]` of `src` to block `dst_index[k]` of `dst`, for each k.

    A block is an array's slice along `axis`, or `block_size` bytes. An index is a list or an
    integer array, and None stands for 0, 1, 2 and so on. A pair with an index equal to `skip` is
    left out, and of repeated destinations the last wins. A bad index writes nothing.
    """

def dispatch(
    kernel: Kernel,
    grid: Grid,
    *args: object,
    offset: Shape | None = None,
    workgroup_size: Shape | None = None,
    wait: bool = True,
) -> None:
    """Run `kernel` for each item of `grid`: 1 to 3 counts, or a buffer of three uint32.

    `args` are its bindings and constants. Indices start at `offset`.
    """
