"""Where the scalars of a shader's block lie, and whether a typed operand has its own there."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hal.core.errors import InvalidArgumentError

Shape = tuple[int, ...]

MOST_COMPARED = 1024  # fields, for one operand
MOST_LISTED = 8  # fields, in a message


class Member(NamedTuple):
    """One member of a struct."""

    name: str
    offset: int
    layout: Layout


@dataclass(frozen=True, eq=False)
class Layout:
    """A type as it lies in memory: a number or a vector, an array or a matrix, or a struct."""

    extent: int  # to the end of its last scalar. A run-time array adds nothing
    is_padded: bool = False  # between its scalars
    dtype: np.dtype[Any] | None = None  # of a number or a vector
    item: Layout | None = None  # of an array or a matrix, with the next two
    count: int = 0  # 0 if the binding's size decides it
    stride: int = 0
    members: tuple[Member, ...] = ()


def array_of(item: Layout, count: int, stride: int) -> Layout:
    is_padded = item.is_padded or (count != 1 and stride != item.extent)
    return Layout(
        count and (count - 1) * stride + item.extent, is_padded, None, item, count, stride
    )


def struct_of(members: Iterable[Member]) -> Layout:
    members = tuple(members)
    extent = max((each.offset + each.layout.extent for each in members), default=0)
    has_gaps = extent != sum(each.layout.extent for each in members)
    return Layout(extent, has_gaps or any(m.layout.is_padded for m in members), members=members)


class Field(NamedTuple):
    """A number or a vector, with its offset in the block."""

    name: str
    offset: int
    dtype: np.dtype[Any]
    size: int

    def __str__(self) -> str:
        width = self.size // self.dtype.itemsize
        kind = self.dtype if width == 1 else f"{width} {self.dtype}"
        return f"{kind} at {self.offset}" + (f" ({self.name})" if self.name else "")


def fields_of(layout: Layout, offset: int, end: int, name: str = "") -> Iterator[Field]:
    """Yield the fields before `end`. An array is regular, so a few of its items stand for all."""
    if layout.dtype is not None:
        yield Field(name, offset, layout.dtype, layout.extent)
    for member in layout.members:
        path = f"{name}.{member.name}".strip(".")
        yield from fields_of(member.layout, offset + member.offset, end, path)
    if layout.item is not None:
        count = layout.count or (end - offset) // max(layout.stride, 1)
        for k in sorted({k for k in (0, 1, 2, count - 1) if 0 <= k < count}):
            yield from fields_of(layout.item, offset + k * layout.stride, end, f"{name}[{k}]")


def scalar_at(dtype: np.dtype[Any], shape: Shape, offset: int) -> tuple[np.dtype[Any], int] | None:
    """Return the scalar that starts at an offset in an array, and the bytes left in its row.

    The second is -1 for a scalar that is in no row, as in a flat array or a field of its own.
    """
    room = -1
    if len(shape) > 1 and dtype.names is None:
        room = shape[-1] * dtype.itemsize - offset % (shape[-1] * dtype.itemsize)
    offset %= dtype.itemsize
    if dtype.fields is None:
        return None if offset else (dtype, room)
    for field, start, *_ in dtype.fields.values():
        if start <= offset < start + field.itemsize:
            return scalar_at(field.base, (1, *field.shape), offset - start)
    return None


def holds(dtype: np.dtype[Any], shape: Shape, field: Field, follows_rows: bool) -> bool:
    """Whether an array has a field's scalars at its offset, and if asked, in one row."""
    for done in range(0, field.size, field.dtype.itemsize):
        found = scalar_at(dtype, shape, field.offset + done)
        if found is None or found[0] != field.dtype:
            return False
        if follows_rows and 0 <= found[1] < field.size - done:
            return False
    return True


def steps_of(dtype: np.dtype[Any], shape: Shape) -> set[int]:
    """Return the bytes in an item, a row and so on: all that an array is a sequence of."""
    return {dtype.itemsize * math.prod(shape[axis:]) for axis in range(1, max(len(shape), 1) + 1)}


def follows_items(array: Layout, dtype: np.dtype[Any], shape: Shape, offset: int) -> bool:
    """Whether one of an operand's axes steps through the items of an array at `offset`."""
    if dtype.fields is not None and shape in ((), (1,)):  # one record may be the whole block
        for field, start, *_ in dtype.fields.values():
            if start == offset and field.shape and follows_items(array, field.base, field.shape, 0):
                return True
    item = array.item
    while item is not None and len(shape) == 2:  # the columns of matrices, one after another
        if item.stride == shape[1] * dtype.itemsize:
            return True
        item = item.item
    return array.stride in steps_of(dtype, shape)


def describe(fields: Iterator[Field]) -> str:
    listed = [str(field) for field in itertools.islice(fields, MOST_LISTED + 1)]
    return ", ".join(listed[:MOST_LISTED] + ["..."] * (len(listed) > MOST_LISTED))


def find_mismatch(block: Layout, dtype: np.dtype[Any], shape: Shape) -> str | None:
    """Say why the shader would misread a C-ordered array, if it would."""
    size = dtype.itemsize * math.prod(shape)
    if size < block.extent:
        return f"its {size} bytes are fewer than the {block.extent} that the shader declares"
    if size == 0:
        return None
    _, offset, last = max(block.members, key=lambda member: member.offset)
    # Packed items would be too few to get here, unless there are more than the shader declares.
    if last.item is not None and size > offset + last.count * last.stride:
        # Without padding, plain numbers may also come flat, or in rows of several items.
        row = 0 if len(shape) < 2 or offset else shape[-1] * dtype.itemsize
        is_packed = not last.is_padded and dtype.fields is None and row % max(last.stride, 1) == 0
        if not is_packed and not follows_items(last, dtype, shape, offset):
            return f"none of its axes steps by the {last.stride} bytes between the shader's items"
        if last.count == 0 and (size - offset) % max(last.stride, 1):
            return f"its {size} bytes end within one of the shader's items"
    for field in itertools.islice(fields_of(block, 0, size), MOST_COMPARED):
        if not holds(dtype, shape, field, block.is_padded):
            return f"it does not have {field}"
    return None


def advise(block: Layout, is_mixed: bool) -> str:
    """Describe a block, and the operands that match it."""
    _, offset, last = max(block.members, key=lambda member: member.offset)
    parts = [describe(fields_of(block, 0, 0))] if block.extent else []
    item = last.item if last.count == 0 else None
    if item is not None:
        parts.append(f"items of {last.stride} bytes with {describe(fields_of(item, 0, 0))}")
    ways = ["a structured dtype with those offsets", "untyped bytes, such as a Buffer"]
    if item is not None and not offset and not is_mixed:
        scalar = next(fields_of(item, 0, 0)).dtype
        ways.insert(0, f"{scalar} of shape (n, {last.stride // scalar.itemsize})")
    advice = f"The block holds {', then '.join(parts)}. Pass {', or '.join(ways)}"
    return advice + ("; layout(scalar) removes the padding" if block.is_padded else "")


def is_flat(block: Layout) -> bool:
    """Whether a block is one number, or numbers side by side: the dtype says all about those."""
    if len(block.members) != 1 or block.is_padded:
        return False
    part = block.members[0].layout.item or block.members[0].layout
    return part.dtype is not None and part.extent == part.dtype.itemsize


def operand_check(
    label: str, blocks: Iterable[Layout], scalar: np.dtype[Any] | None
) -> Callable[[np.dtype[Any], Shape], None] | None:
    """Return a Binding's `check`, for the blocks that share a binding and their one scalar type."""
    blocks = [block for block in blocks if block.members]
    if not blocks or (scalar is not None and any(map(is_flat, blocks))):
        return None

    @functools.lru_cache(maxsize=64)
    def check(dtype: np.dtype[Any], shape: Shape) -> None:
        if dtype.fields is None:
            if scalar is not None and dtype != scalar:
                raise TypeError(f"{label} has dtype {dtype}, not {scalar}")
            if scalar is None and (dtype.kind == "V" or dtype == np.uint8):
                return  # bytes that the caller has laid out
        reasons = [find_mismatch(block, dtype, shape) for block in blocks]
        if all(reasons):
            raise InvalidArgumentError(
                f"{label} is {dtype} of shape {shape}, and {reasons[0]}. "
                + advise(blocks[0], scalar is None)
            )

    return check
