"""Allocation, subspans, host access and flags."""

import gc

import numpy as np
import pytest

import hal
from hal import BufferUsage, MemoryAccess, MemoryType

DATA = bytes(range(64))


@pytest.mark.parametrize("size", [0, 1, 63, 4096, 100_001, 3 << 20])
def test_a_reused_block_is_zeroed_and_large_enough(make, size):
    for previous_size in size, size // 2, size + size // 16:
        previous = make(previous_size)
        previous.fill(0xFF)
        del previous
        buffer, neighbour = make(size), make(size)
        assert buffer.size == size
        assert buffer.read() == bytes(size)
        buffer.fill(0xEE)
        assert neighbour.read() == bytes(size)
        assert buffer.read() == b"\xee" * size


def test_defaults_permit_everything(device, make):
    buffer = make(8)
    assert isinstance(buffer, hal.Buffer)
    assert buffer.allocator is device.allocator
    assert buffer.allowed_access is MemoryAccess.ALL
    assert buffer.usage is BufferUsage.ALL
    assert MemoryType.DEVICE_VISIBLE in buffer.memory_type


def test_a_buffer_reports_the_flags_it_was_given(make_mappable):
    buffer = make_mappable(8, usage=BufferUsage.TRANSFER, access=MemoryAccess.READ)
    for span in buffer, buffer.subspan(2, 4):
        assert MemoryType.HOST_VISIBLE in span.memory_type
        assert span.usage is BufferUsage.TRANSFER
        assert span.allowed_access is MemoryAccess.READ


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"size": -1}, hal.OutOfRangeError),
        ({"size": 1 << 64}, hal.OutOfRangeError),
        ({"size": 1 << 60}, hal.ResourceExhaustedError),
        ({"size": (1 << 63) - 1}, hal.ResourceExhaustedError),
        ({"size": None}, TypeError),
        ({"size": 8.0}, TypeError),
        ({"size": "8"}, TypeError),
        ({"size": 8, "alignment": 48}, hal.InvalidArgumentError),
        ({"size": 8, "alignment": 0}, hal.InvalidArgumentError),
        ({"size": 8, "usage": "all"}, TypeError),
        ({"size": 8, "usage": MemoryAccess.READ}, TypeError),
        ({"size": 8, "access": 1 << 20}, hal.InvalidArgumentError),
    ],
    ids=str,
)
def test_a_bad_allocation_is_refused(device, arguments, error):
    with pytest.raises(error):
        device.allocator.allocate(**arguments)


def test_numpy_integers_serve_as_sizes(device):
    buffer = device.allocator.allocate(np.int32(16))
    buffer.subspan(np.uint8(4), np.int64(8)).fill(1, np.uint64(2), np.int16(3))
    assert buffer.read(np.int8(5), np.int8(5)) == b"\0\1\1\1\0"


def test_trim_leaves_live_buffers_alone(device, make):
    kept = make(DATA * 1000)
    make(len(DATA) * 1000)
    device.allocator.trim()
    assert kept.read() == DATA * 1000


def test_read_and_write_ranges(make):
    buffer = make(DATA)
    buffer.write(b"abc", 61)
    assert type(buffer.read()) is bytes
    assert buffer.read(60) == b"\x3cabc"
    assert buffer.read(3, 2) == b"\3\4"
    assert buffer.read(64) == buffer.read(7, 0) == b""


def test_write_takes_an_array_in_c_order(make):
    array = np.arange(12, dtype=np.int16).reshape(3, 4).T[::-1]
    buffer = make(array.nbytes)
    buffer.write(array)
    assert buffer.read() == array.tobytes()


def test_read_into_fills_its_destination(make):
    buffer = make(DATA)
    raw, array = bytearray(4), np.zeros((4, 4), np.uint16)
    buffer.read_into(raw, 60)
    buffer.read_into(array[:, ::2], 8)
    assert raw == DATA[60:]
    assert array[:, ::2].tobytes() == DATA[8:24]
    assert not array[:, 1::2].any()


@pytest.mark.parametrize(
    ("dst", "offset", "error"),
    [
        (bytearray(8), 57, hal.OutOfRangeError),
        (bytearray(8), -1, hal.OutOfRangeError),
        (bytes(8), 0, hal.PermissionDeniedError),
        (np.zeros(1, object), 0, TypeError),
    ],
)
def test_a_bad_read_into_changes_nothing(make, dst, offset, error):
    with pytest.raises(error):
        make(b"\1" * 64).read_into(dst, offset)
    assert not any(dst)


@pytest.mark.parametrize("method", ["read", "subspan"])
@pytest.mark.parametrize(
    "span", [(65, None), (0, 65), (60, 5), (-1, 1), (1, -1), (1, (1 << 63) - 1), (1 << 64, 0)]
)
def test_a_range_outside_the_buffer_is_refused(make, method, span):
    with pytest.raises(hal.OutOfRangeError):
        getattr(make(64), method)(*span)


def test_subspans_nest_and_share_bytes(make):
    buffer = make(DATA)
    inner = buffer.subspan(8).subspan(4, 16).subspan(2, 4)
    assert (inner.size, inner.read()) == (4, DATA[14:18])
    inner.fill(0xFF)
    assert buffer.read() == DATA[:14] + b"\xff" * 4 + DATA[18:]
    with pytest.raises(hal.OutOfRangeError):
        inner.read(0, 5)
    assert buffer.subspan(64).size == 0


def test_a_subspan_outlives_its_parent(make):
    span = make(DATA).subspan(16, 32).subspan(8)
    gc.collect()
    others = [make(b"\xff" * 64) for _ in range(8)]
    assert span.read() == DATA[24:48]
    assert all(other.read() == b"\xff" * 64 for other in others)


def test_a_view_is_a_typed_and_sliceable_operand(make):
    buffer = make(4 * 6 * 4)
    view, expected = buffer.view(np.int32, (4, 6)), np.zeros((4, 6), np.int32)
    assert (view.dtype, view.shape, view[1:, ::2].shape) == (np.int32, (4, 6), (3, 3))
    hal.fill(view[1:, ::2], -5)
    expected[1:, ::2] = -5
    hal.copy(view[0, ::-1], np.arange(6, dtype=np.int32))
    expected[0, ::-1] = np.arange(6)
    assert buffer.read() == expected.tobytes()
    assert buffer.view(np.float64).shape == (12,)


@pytest.mark.parametrize(
    ("dtype", "shape", "error"),
    [
        (np.int32, (17,), (hal.OutOfRangeError, hal.InvalidArgumentError)),
        (np.int32, (1 << 62, 1 << 62), (hal.OutOfRangeError, hal.InvalidArgumentError)),
        ("S5", None, hal.InvalidArgumentError),
        (object, None, TypeError),
    ],
)
def test_a_view_that_does_not_fit_is_refused(make, dtype, shape, error):
    with pytest.raises(error):
        make(64).view(dtype, shape)


@pytest.mark.parametrize(
    "flags", [{"access": MemoryAccess.READ}, {"usage": BufferUsage.DISPATCH}], ids=str
)
def test_flags_that_forbid_writing_are_enforced(make, way, flags):
    buffer = make(8, **flags)
    for dst in buffer, buffer.subspan(0, 8):
        with pytest.raises(hal.PermissionDeniedError):
            way.fill(dst, 1)
        with pytest.raises(hal.PermissionDeniedError):
            way.copy(dst, make(8))


@pytest.mark.parametrize(
    "flags", [{"access": MemoryAccess.WRITE}, {"usage": BufferUsage.DISPATCH}], ids=str
)
def test_flags_that_forbid_reading_are_enforced(make, way, flags):
    dst = make(DATA)
    with pytest.raises(hal.PermissionDeniedError):
        way.copy(dst, make(64, **flags))
    assert dst.read() == DATA


def test_access_binds_methods_and_views_too(make):
    readable, writable = make(8, access=MemoryAccess.READ), make(8, access=MemoryAccess.WRITE)
    for refused in (
        lambda: readable.write(b"x"),
        lambda: hal.fill(readable.view(np.int32), 1),
        writable.read,
        lambda: writable.read_into(bytearray(8)),
    ):
        with pytest.raises(hal.PermissionDeniedError):
            refused()
    assert readable.read() == bytes(8)
