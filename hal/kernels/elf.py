"""The little of 64-bit ELF that must be known before code is handed to a loader."""

import struct
from collections.abc import Iterator
from typing import Any

from hal.core.errors import InvalidArgumentError

_HEADER = struct.Struct("=32xQQ6xHHHH2x")
_SEGMENT = struct.Struct("=8xQ16xQ")  # offset and size in the file
_SECTION = struct.Struct("=4xI16xQQI")  # type, offset, size, link
_SYMBOL = struct.Struct("=I2xH16x")  # name, section
_SYMBOL_TABLE = 2


def _table(
    code: bytes, row: struct.Struct, start: int, step: int, count: int
) -> Iterator[tuple[Any, ...]]:
    return (row.unpack_from(code, start + step * index) for index in range(count))


def require_whole_library(code: bytes) -> None:
    """Refuse what is not ELF or is cut short, since dlopen would map it and die of SIGBUS."""
    if not code:
        raise InvalidArgumentError("the executable has no code")
    if not code.startswith(b"\x7fELF\x02"):
        hint = "SPIR-V runs only on a Vulkan device" if code.startswith(b"\x03\x02\x23\x07") else ""
        raise InvalidArgumentError(
            f"the executable is not a 64-bit shared library: {hint or f'it starts {code[:8]!r}'}"
        )
    needed = _HEADER.size
    if len(code) >= needed:
        start, _, step, count, _, _ = _HEADER.unpack_from(code)
        needed = start + max(step, _SEGMENT.size) * count
        if len(code) >= needed:
            needed = max(map(sum, _table(code, _SEGMENT, start, step, count)), default=0)
    if len(code) < needed:
        raise InvalidArgumentError(
            f"the library is cut short: it has {len(code)} bytes and needs at least {needed}"
        )


def undefined_symbols(code: bytes) -> list[str]:
    """Return the names that an object file needs from elsewhere."""
    _, start, _, _, step, count = _HEADER.unpack_from(code)
    sections = list(_table(code, _SECTION, start, step, count))
    names = []
    for kind, offset, size, link in sections:
        if kind == _SYMBOL_TABLE:
            for name, section in _SYMBOL.iter_unpack(code[offset : offset + size]):
                if name and not section:
                    at = sections[link][1] + name
                    names.append(code[at : code.index(0, at)].decode())
    return names
