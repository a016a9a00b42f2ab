"""Sends shared memory through multiprocessing as handles. Plain pickle is left to copy it."""

import io
import multiprocessing
import operator
import os
import pickle
from functools import partial
from importlib import import_module
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from hal.core import pickling
from hal.core.buffer import Buffer
from hal.core.errors import InvalidArgumentError
from hal.host import channels, keeper_connect, shared
from hal.host.channels import Handle

PICKLING_METHODS = "__reduce_ex__", "__reduce__", "__setstate__"
HEAP_TYPE = 1 << 9  # of type.__flags__: what it adds to an instance is visible to Python
WRITEABLE = 0x400  # of flags.num; `flags.writeable` warns for the results of np.broadcast_arrays


def allocate_shared(size: int) -> shared.SharedBlock:
    """Return a block whose arrays and buffers multiprocessing will send as handles."""
    return shared.allocate_block(size, keeper_connect.connect_to_own)


def _claim(handle: Handle) -> memoryview:
    return memoryview(shared.claim_block(*handle, keeper_connect.connect))


class _Call:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


# A parent that has not imported hal does so as it unpickles its worker's first handle, and may fork
# meanwhile: see allocator._import_handles_before_fork. So that handle first has it register such a
# hook, by way of the standard library alone.
_fork_guards = []
if multiprocessing.parent_process():
    _fork_guards = [_Call(partial(os.register_at_fork, before=partial(import_module, __name__)))]


def _reduce(pickler: Any, operand: Any, block: shared.SharedBlock, offset: int) -> Any:
    reduced = _reduce_operand(pickler, operand, block, offset)
    if reduced is NotImplemented or not (guards := _fork_guards[:]):
        return reduced
    _fork_guards.clear()
    rebuild, arguments, *rest = reduced
    return operator.call, (_Call(operator.getitem, (guards[0], rebuild), 1), *arguments), *rest


def _reduce_operand(pickler: Any, operand: Any, block: shared.SharedBlock, offset: int) -> Any:
    if isinstance(operand, Buffer):
        if not operand.size:
            return NotImplemented
        flags = pickling.flags_of(operand)
        return _rebuild_buffer, (channels.send(block), offset, operand.size, flags)
    if isinstance(operand, np.void):  # an item of a structured array is a view of it
        layout = (), operand.dtype, offset, ()
        return _rebuild_record, (channels.send(block), layout, operand.flags.writeable)
    return _reduce_array(pickler, operand, block, offset)


def _reduce_array(pickler: Any, array: NDArray[Any], block: shared.SharedBlock, offset: int) -> Any:
    kind = type(array)
    plain = array if kind is np.ndarray else np.ndarray.view(array, type=np.ndarray)
    if not plain.nbytes or plain.dtype.hasobject:
        return NotImplemented
    if not plain.flags.c_contiguous or offset + plain.nbytes > block.size:
        start = plain.__array_interface__["data"][0] - offset
        low, high = byte_bounds(plain)
        if low < start or high > start + block.size:
            raise InvalidArgumentError(
                f"an array of shape {plain.shape} and strides {plain.strides} reaches outside its "
                "block of shared memory"
            )
    state = None if kind is np.ndarray else _state_of(pickler, array)
    layout = plain.shape, plain.dtype, offset, plain.strides
    arguments = channels.send(block), layout, bool(plain.flags.num & WRITEABLE), kind
    return _rebuild_array, arguments, state, None, None, _restore_state


def _state_of(pickler: Any, array: NDArray[Any]) -> Any:
    """Return what a subclass needs beside its items.

    NumPy pickles no attributes. A class with a pickling of its own does so to keep them, but its
    methods would copy the items too, so its attributes are sent as they are. If only its methods
    can deal with them, the receiver takes them from a copy.
    """
    kind = type(array)
    if kind not in pickler.dispatch_table and all(
        getattr(kind, name) is getattr(np.ndarray, name) for name in PICKLING_METHODS
    ):
        return None
    if any(
        not base.__flags__ & HEAP_TYPE and base.__basicsize__ > np.ndarray.__basicsize__
        for base in kind.__mro__
    ):
        raise TypeError(
            f"a {kind.__name__} cannot be sent as shared memory, since it keeps its state in C: "
            "send np.asarray(array), or array.copy() for a copy"
        )
    state = object.__getstate__(array)
    try:
        pickle.dumps(state, 5, buffer_callback=lambda _: None)  # out of band, so with no copies
    except Exception:  # noqa: BLE001, since each type refuses in its own way
        copy = _Call(pickle.loads, _dumps_by_value(array, pickler.dispatch_table))
        return _Call(object.__getstate__, copy)
    return state


def _dumps_by_value(array: NDArray[Any], dispatch_table: Any) -> bytes:
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.dispatch_table = dispatch_table
    pickler.dump(array)
    return stream.getvalue()


def _restore_state(array: NDArray[Any], state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(array).update(attributes)
    for name, value in slots.items():
        object.__setattr__(array, name, value)


def _rebuild_array(
    handle: Handle, layout: tuple[Any, ...], writable: bool, kind: type = np.ndarray
) -> NDArray[Any]:
    shape, dtype, offset, strides = layout
    array: NDArray[Any] = np.ndarray.__new__(kind, shape, dtype, _claim(handle), offset, strides)
    np.ndarray.setflags(array, write=writable)
    return array


def _rebuild_record(handle: Handle, layout: tuple[Any, ...], writable: bool) -> Any:
    return _rebuild_array(handle, layout, writable)[()]


def _rebuild_buffer(handle: Handle, offset: int, size: int, flags: pickling.Flags) -> Buffer:
    return pickling.wrap_received(_claim(handle)[offset : offset + size], flags)


# ForkingPickler.register goes by exact type, so it would miss subclasses, and it would displace
# the reducers of others.
ForkingPickler.reducer_override = shared.intercept_shared(  # type: ignore[method-assign]
    _reduce, getattr(ForkingPickler, "reducer_override", None)
)
