"""Sends shared memory through multiprocessing as handles. Plain pickle is left to copy it."""

import functools
import os
import time
from collections.abc import Callable
from multiprocessing import util
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hal.core import pickling
from hal.core.buffer import Buffer
from hal.host import shared
from hal.host.buffer import HostBuffer

# How long after sending a handle an exiting process waits for it to be received.
LINGER_NANOSECONDS = 1_000_000_000
# Below the priority at which multiprocessing flushes its queues.
AFTER_QUEUES = -50

Handle = tuple[int, int, int, int, tuple[int, int]]


def allocate_shared(size: int) -> shared.SharedBlock:
    """Return a block whose arrays and buffers multiprocessing will send as handles."""
    _prepare_process(os.getpid())
    return shared.allocate_block(size)


def _claim(handle: Handle) -> shared.SharedBlock:
    _prepare_process(os.getpid())
    return shared.claim(*handle)


def _reduce_array(array: NDArray[Any]) -> Any:
    found = None if array.dtype.hasobject else shared.locate(array)
    if found is None:
        return _reduce_private_array(array)
    block, offset = found
    layout = array.shape, array.dtype, offset, array.strides
    return _rebuild_array, (block.send(), layout, array.flags.writeable)


def _rebuild_array(handle: Handle, layout: tuple[Any, ...], writable: bool) -> NDArray[Any]:
    shape, dtype, offset, strides = layout
    array: NDArray[Any] = np.ndarray(shape, dtype, memoryview(_claim(handle)), offset, strides)
    array.flags.writeable = writable
    return array


def _reduce_buffer(buffer: HostBuffer) -> Any:
    found = shared.locate(buffer)
    if found is None:
        return buffer.__reduce_ex__(4)
    block, offset = found
    return _rebuild_buffer, (block.send(), offset, buffer.size, pickling.flags_of(buffer))


def _rebuild_buffer(handle: Handle, offset: int, size: int, flags: pickling.Flags) -> Buffer:
    return pickling.wrap_received(memoryview(_claim(handle))[offset : offset + size], flags)


def _linger() -> None:
    """Stay while a handle is on its way: a worker often exits right after its last result."""
    while (sent := shared.last_unclaimed_send()) is not None:
        if time.monotonic_ns() > sent + LINGER_NANOSECONDS:
            return
        time.sleep(0.001)


def _linger_at_exit(_: object = None) -> None:
    util.Finalize(None, _linger, exitpriority=AFTER_QUEUES)


@functools.cache
def _prepare_process(_pid: int) -> None:
    """Register the finalizer early: a queue's thread may send after the exit has begun."""
    _linger_at_exit()


# A child of multiprocessing drops the finalizers that it was born with.
util.register_after_fork(_linger, _linger_at_exit)

_reduce_private_array: Callable[[NDArray[Any]], Any] = vars(ForkingPickler)["_extra_reducers"].get(
    np.ndarray, np.ndarray.__reduce__
)
ForkingPickler.register(np.ndarray, _reduce_array)
ForkingPickler.register(HostBuffer, _reduce_buffer)
