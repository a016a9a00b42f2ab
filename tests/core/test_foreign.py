"""Other libraries' arrays and buffers as operands."""

import array
import ctypes
import mmap

import numpy as np
import pytest

import hal


def test_subclasses_are_arrays(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.int32, "w+", shape=(2, 2))
    hal.copy(mapped, np.arange(4, dtype=np.int32).reshape(2, 2).view(np.recarray).T)
    assert mapped.tolist() == [[0, 2], [1, 3]]


def test_a_masked_array_is_refused():
    with pytest.raises(TypeError, match="mask"):
        hal.copy(np.zeros(2), np.ma.array([1.0, 2.0], mask=[0, 1]))


def test_a_scalar_is_a_typed_source_only():
    out = np.zeros(3, np.float32)
    hal.copy(out, np.float32(2))
    assert out.tolist() == [2, 2, 2]
    with pytest.raises(hal.PermissionDeniedError):
        hal.fill(np.float32(2), 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(8),
        lambda: mmap.mmap(-1, 8),
        lambda: memoryview(bytearray(10))[2:],
        lambda: ctypes.create_string_buffer(8),
        lambda: (ctypes.c_uint8 * 8)(),
    ],
)
def test_plain_bytes_are_untyped(make):
    memory = make()
    hal.copy(memory, np.array([1.5]))
    assert bytes(memory) == np.float64(1.5).tobytes()


@pytest.mark.parametrize(
    "make",
    [
        lambda: array.array("h", [0] * 4),
        lambda: array.array("b", [0] * 4),
        lambda: (ctypes.c_float * 4)(),
        lambda: memoryview(bytearray(8))[::2],
        lambda: memoryview(bytearray(4))[::-1],
    ],
)
def test_other_exports_are_typed(make):
    items = make()
    hal.fill(items, 3.0)
    assert list(items) == [3] * 4
    with pytest.raises(hal.InvalidArgumentError, match="dtype"):
        hal.copy(items, np.zeros(4, np.complex64))


@pytest.mark.parametrize("memory", [b"abcd", memoryview(b"abcd").cast("h")])
def test_read_only_exports_are_sources_only(memory):
    assert hal.clone(memory).tobytes() == b"abcd"
    with pytest.raises(hal.PermissionDeniedError, match="read-only"):
        hal.fill(memory, 0)


@pytest.mark.parametrize("make", [lambda: bytearray(4), lambda: array.array("i", [0])])
def test_a_recording_holds_the_export_and_a_call_does_not(make):
    items = make()
    hal.fill(items, 1)
    items.append(0)
    with hal.device().command_buffer() as cb:
        cb.fill(items, 2)
    with pytest.raises(BufferError):
        items.append(0)
    del cb
    items.append(0)


@pytest.mark.parametrize(
    "operand", [None, "text", [1], 3, (ctypes.py_object * 2)(1, 2), np.zeros(2, object).data]
)
def test_what_is_no_operand(operand):
    with pytest.raises(TypeError, match="src"):
        hal.copy(bytearray(16), operand)


def test_a_closed_mmap_is_refused():
    memory = mmap.mmap(-1, 8)
    memory.close()
    with pytest.raises(hal.FailedPreconditionError, match="dst"):
        hal.fill(memory, 0)
