"""Other libraries' arrays and buffers as operands."""

import array
import ctypes
import mmap
import weakref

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


@pytest.mark.parametrize("make", [lambda: bytearray(4), lambda: array.array("b", bytes(4))])
@pytest.mark.parametrize("kind", [np.ndarray, np.recarray])
def test_a_recording_holds_an_export_that_numpy_does_not(make, kind):
    items = make()
    with hal.device().command_buffer() as cb:
        cb.fill(np.ndarray(4, np.int8, items).view(kind)[1:], 2)
    with pytest.raises(BufferError):
        items.append(0)
    del cb
    items.append(0)


@pytest.mark.parametrize(
    "make",
    [lambda memory: np.frombuffer(memory), lambda memory: np.frombuffer(memory).view(np.recarray)],
)
def test_an_array_whose_finalizer_frees_its_memory_is_kept(make):
    def record(items):
        with hal.device().command_buffer() as cb:
            cb.fill(items, 1)
        return cb

    for use in record, hal.device().allocator.wrap:
        items = make((ctypes.c_double * 4)())
        release = weakref.finalize(items, lambda: None)
        user = use(items)
        del items
        assert release.alive
        del user
        assert not release.alive


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("kind", [np.ndarray, np.recarray])
@pytest.mark.parametrize("count", [3, 100_000])
def test_a_view_of_some_fields_is_no_destination(align, kind, count):
    table = np.ones(count, np.dtype("i1,i1,i2", align=align)).view(kind)
    some = table[["f0", "f2"]]
    with pytest.raises(hal.InvalidArgumentError, match="only some fields"):
        hal.copy(some, np.zeros_like(some))
    with pytest.raises(hal.InvalidArgumentError, match="only some fields"):
        hal.fill(some[::2], 0)
    assert (table["f1"] == 1).all()
    hal.copy(hal.clone(some)[1:], some[1:])


def test_padding_that_holds_nothing_may_be_written():
    padded = np.dtype("i1,i4", align=True)
    nested = np.zeros(3, [("tag", "i2"), ("inner", padded, 2)])
    for records in np.zeros(24, np.uint8).view(padded), nested["inner"], nested[1:]:
        hal.fill(records, 5)
        assert (records == np.full(1, 5, records.dtype)).all()


def test_a_wrapped_buffer_stands_on_the_same_owner():
    buffer = hal.device().allocator.allocate(4)
    for _ in range(100_000):  # a chain of exports would overflow the stack as it is freed
        buffer = hal.device().allocator.wrap(buffer)
    assert buffer.read() == bytes(4)


def test_an_unmappable_buffer_refuses_as_the_buffer_protocol_asks():
    buffer = hal.device().allocator.allocate(4, usage=hal.BufferUsage.TRANSFER)
    with pytest.raises(BufferError, match="MAPPING"):
        memoryview(buffer)
    with pytest.raises(hal.PermissionDeniedError, match="MAPPING"):
        hal.device().allocator.wrap(buffer)
