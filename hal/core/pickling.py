"""Buffers as pickles. Stored pickles name `restore_buffer`, so it keeps its name and module."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hal.core.errors import InvalidArgumentError
from hal.core.flags import BufferUsage, MemoryAccess, MemoryType

if TYPE_CHECKING:
    from hal.core.buffer import Buffer
    from hal.core.device import Device

VERSION = 1
# Received bytes are used where they lie if every NumPy dtype is aligned there.
LEAST_ALIGNMENT = 16

Flags = tuple[int, int, int]

_homes: list[Callable[[], Device]] = []


def register_home(device: Callable[[], Device]) -> None:
    """Name the device that received buffers belong to."""
    _homes[:] = [device]


def flags_of(buffer: Buffer) -> Flags:
    """Return the memory type, usage and access, as plain numbers."""
    return int(buffer.memory_type), int(buffer.usage), int(buffer.allowed_access)


def wrap_received(data: Any, flags: Flags) -> Buffer:
    """Return a host buffer on `data`, with the flags that its sender's had."""
    memory_type, usage, access = flags
    allocator = _homes[0]().allocator
    return allocator.wrap(
        data,
        memory_type=MemoryType(memory_type),
        usage=BufferUsage(usage),
        access=MemoryAccess(access),
    )


def reduce_buffer(buffer: Buffer, protocol: int, off_host: bool) -> tuple[Any, ...]:
    """Return the by-value form of a buffer, out of band where the protocol allows."""
    memory_type, usage, access = flags_of(buffer)
    data: object
    if not (memory_type & MemoryType.HOST_VISIBLE and usage & BufferUsage.MAPPING):
        data = buffer.read()
    elif protocol >= 5:
        from pickle import PickleBuffer  # not before it is needed: `import hal` stays light

        data = PickleBuffer(buffer)
    else:
        data = bytes(memoryview(buffer))
    return restore_buffer, (VERSION, data, (0 if off_host else memory_type, usage, access))


def restore_buffer(version: int, *state: Any) -> Buffer:
    """Rebuild a pickled buffer in host memory."""
    if version != VERSION:
        raise InvalidArgumentError(
            f"the buffer was pickled in format {version}, but this hal reads format {VERSION}"
        )
    data, flags = state
    received = np.frombuffer(data, np.uint8)
    is_writable_enough = received.flags.writeable or flags[2] == MemoryAccess.READ
    if is_writable_enough and received.ctypes.data % LEAST_ALIGNMENT == 0:
        return wrap_received(received, flags)
    copied = _homes[0]().allocator.allocate(received.size, zero=False)
    copied.write(received)
    return wrap_received(copied, flags)
