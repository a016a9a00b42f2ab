"""Mappings, and the views of a buffer that the host can hold."""

import gc

import numpy as np
import pytest

import hal
from hal import BufferUsage, MappingMode, MemoryAccess

DATA = bytes(range(64))
READ, WRITE = MemoryAccess.READ, MemoryAccess.WRITE


@pytest.mark.parametrize("mode", MappingMode)
def test_a_mapping_shows_and_changes_its_range(make_mappable, mode):
    buffer = make_mappable(DATA)
    with buffer.subspan(4).map(READ | WRITE, 4, 16, mode) as mapping:
        mapping.invalidate()
        assert bytes(memoryview(mapping)) == DATA[8:24]
        mapping.asarray(np.uint32, (2, 2))[1] = 0
        mapping.flush()
    assert buffer.read() == DATA[:16] + bytes(8) + DATA[24:]


def test_discard_write_replaces_only_its_range(make_mappable):
    buffer = make_mappable(DATA)
    with buffer.map(MemoryAccess.DISCARD_WRITE, 60) as mapping:
        memoryview(mapping)[:] = b"abcd"
    assert buffer.read() == DATA[:60] + b"abcd"


def test_debugging_overwrites_discarded_ranges(device, run_script):
    script = """
        import sys, hal
        device = hal.device(sys.argv[1])
        buffer = device.allocator.allocate(12, memory_type=hal.MemoryType.HOST_VISIBLE)
        buffer.map(hal.MemoryAccess.DISCARD_WRITE, 0, 4).unmap()
        with device.command_buffer() as cb:
            cb.discard(buffer.subspan(8))
        cb.run()
        print(buffer.read().hex(" ", 4))
    """
    output = run_script(script, device.name, env={"HAL_DEBUG": "1"}).stdout
    assert output.split() == ["cdcdcdcd", "00000000", "cdcdcdcd"]


@pytest.mark.parametrize(
    ("flags", "access"),
    [
        ({"usage": BufferUsage.TRANSFER}, READ),
        ({"access": READ}, WRITE),
        ({"access": READ}, READ | WRITE),
        ({"access": WRITE}, READ),
        ({"access": READ | WRITE}, MemoryAccess.DISCARD_WRITE),
    ],
    ids=str,
)
def test_mapping_needs_the_usage_and_every_access_bit(make_mappable, flags, access):
    with pytest.raises(hal.PermissionDeniedError):
        make_mappable(8, **flags).map(access)


def test_only_host_visible_memory_gives_views(make):
    buffer = make(8, memory_type=hal.MemoryType.DEVICE_LOCAL)
    assert hal.MemoryType.HOST_VISIBLE not in buffer.memory_type
    for refused in lambda: buffer.map(READ), buffer.asarray:
        with pytest.raises(hal.PermissionDeniedError):
            refused()
    with pytest.raises((hal.PermissionDeniedError, BufferError)):
        memoryview(buffer)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((READ, 9), hal.OutOfRangeError),
        ((READ, 4, 5), hal.OutOfRangeError),
        ((READ, -1), hal.OutOfRangeError),
        ((READ, 4, (1 << 63) - 2), hal.OutOfRangeError),
        (("r",), TypeError),
        ((READ, 0, None, "scoped"), TypeError),
    ],
    ids=str,
)
def test_a_refused_mapping_is_not_left_open(make_mappable, device, arguments, error):
    buffer = make_mappable(8)
    with pytest.raises(error):
        buffer.map(*arguments)
    device.queue().fill(buffer, 1).wait()
    assert buffer.read() == b"\1" * 8


def test_flush_needs_write_and_invalidate_needs_read(make_mappable):
    buffer = make_mappable(8)
    with buffer.map(READ) as mapping, pytest.raises(hal.PermissionDeniedError):
        mapping.flush()
    with buffer.map(WRITE) as mapping, pytest.raises(hal.PermissionDeniedError):
        mapping.invalidate()


def test_read_only_memory_stays_read_only_in_every_view(make_mappable):
    buffer = make_mappable(8, access=READ)
    with make_mappable(8).map(READ) as mapping:
        for source in buffer, buffer.subspan(4), mapping:
            assert memoryview(source).readonly
            with pytest.raises(ValueError, match="WRITEABLE"):
                source.asarray().flags.writeable = True
            with pytest.raises(hal.PermissionDeniedError):
                hal.fill(source, 1)


def test_after_unmap_old_views_work_and_new_ones_are_refused(make_mappable):
    mapping = make_mappable(DATA).map(READ | WRITE)
    array, view = mapping.asarray(), memoryview(mapping)
    mapping.unmap()
    for refused in hal.Mapping.asarray, hal.Mapping.flush, hal.Mapping.invalidate, memoryview:
        with pytest.raises(hal.FailedPreconditionError):
            refused(mapping)
    del mapping
    gc.collect()
    _others = [make_mappable(b"\xff" * 64) for _ in range(8)]
    assert array.tobytes() == bytes(view) == DATA


@pytest.mark.parametrize(
    "view_of",
    [
        memoryview,
        lambda buffer: buffer.asarray(np.uint32)[:],
        lambda buffer: np.frombuffer(buffer, np.uint8),
        lambda buffer: np.ndarray(buffer.size, np.uint8, buffer=buffer),
        lambda buffer: np.ndarray(buffer.size, np.uint8, buffer=buffer.map(READ)),
        lambda buffer: buffer.subspan(0).map(READ).asarray(),
    ],
    ids=["memoryview", "asarray", "frombuffer", "ndarray", "ndarray on mapping", "mapping"],
)
@pytest.mark.parametrize("repeats", [1, 1 << 15])
def test_a_view_keeps_its_memory(device, make_mappable, view_of, repeats):
    view = view_of(make_mappable(DATA * repeats))
    gc.collect(0)
    _others = [make_mappable(b"\xff" * 64 * repeats) for _ in range(3)]
    device.allocator.trim()
    assert view.tobytes() == DATA * repeats


@pytest.mark.parametrize("alignment", [64, 4096, 1 << 16])
def test_asarray_is_aligned_and_makes_no_copy(make_mappable, alignment):
    buffer = make_mappable(24, alignment=alignment)
    array = buffer.asarray(np.int32, (2, 3))
    assert type(array) is np.ndarray and array.ctypes.data % alignment == 0
    buffer.fill(np.int32(-7))
    assert (array == -7).all()
    array[1, 2] = 0
    assert buffer.read(20) == bytes(4)


@pytest.mark.parametrize("way", ["recorded", "submitted", "queued"], indirect=True)
def test_work_that_conflicts_with_a_scoped_mapping_is_refused(make_mappable, way):
    buffer, other = make_mappable(DATA), make_mappable(64)
    with buffer.map(READ, 16, 16):
        with pytest.raises(hal.FailedPreconditionError):
            way.fill(buffer.subspan(31), 1)
        way.copy(other, buffer)
        way.fill(buffer, 0, 0, 16)
        way.fill(buffer, 0, 32)
    with buffer.map(WRITE), pytest.raises(hal.FailedPreconditionError):
        way.copy(other, buffer)
    assert other.read() == DATA
    assert buffer.read() == bytes(16) + DATA[16:32] + bytes(32)
    way.fill(buffer, 1)
    assert buffer.read() == b"\1" * 64


def test_a_persistent_mapping_may_stay_open(make_mappable, way):
    buffer = make_mappable(8)
    with buffer.map(READ, mode=MappingMode.PERSISTENT) as mapping:
        way.fill(buffer, 3)
        mapping.invalidate()
        assert mapping.asarray().tobytes() == b"\3" * 8
