"""What is particular to the host's allocator."""

import gc
import mmap
import sys
import weakref

import numpy as np
import pytest

import hal
from hal import MemoryAccess, MemoryType


@pytest.fixture
def allocator():
    with hal.HostDevice() as device:
        yield device.allocator


@pytest.mark.parametrize("shared", [False, True])
def test_statistics_follow_the_memory_not_the_buffer_object(allocator, shared):
    view = allocator.allocate(1000, shared=shared).subspan(10).asarray()
    allocator.allocate(500, shared=shared)
    allocator.wrap(bytearray(99))
    assert allocator.statistics[:2] == (1000, 1500)
    del view
    assert allocator.statistics[:2] == (0, 1500)


def test_getsizeof_counts_the_bytes(allocator):
    assert 10_000 < sys.getsizeof(allocator.allocate(10_000)) < 11_000


def test_a_buffer_in_a_cycle_with_its_device_is_collected():
    device = hal.HostDevice()
    cycle = [device.allocator.allocate(100)]
    cycle.append(cycle)
    seen = weakref.ref(cycle[0])
    del device, cycle
    gc.collect()
    assert seen() is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(24),
        lambda: mmap.mmap(-1, 24),
        lambda: np.zeros((2, 3), np.float32),
        lambda: np.zeros(3, "M8[s]"),
        lambda: memoryview(bytearray(24)).cast("i"),
        lambda: hal.device().allocator.allocate(24),
    ],
)
def test_wrap_shares_memory(allocator, make):
    source = make()
    buffer = allocator.wrap(source)
    buffer.fill(9)
    assert buffer.size == 24
    assert hal.clone(source).tobytes() == b"\x09" * 24


@pytest.mark.parametrize("view", [lambda data: data, lambda data: np.ndarray(8, "u1", data)])
def test_a_wrapped_bytearray_cannot_be_resized(allocator, view):
    data = bytearray(8)
    span = allocator.wrap(view(data)).subspan(2)
    with pytest.raises(BufferError):
        data.extend(bytes(1000))
    del span
    data.extend(bytes(1000))


def test_wrapped_read_only_memory_stays_so(allocator):
    buffer = allocator.wrap(b"abc")
    assert buffer.allowed_access == MemoryAccess.READ
    assert not buffer.asarray().flags.writeable
    with pytest.raises(hal.PermissionDeniedError):
        allocator.wrap(b"abc", access=MemoryAccess.WRITE)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        (np.zeros((4, 4))[:, :2], hal.InvalidArgumentError),
        (np.zeros((4, 4)).T, hal.InvalidArgumentError),
        (np.zeros(2, object), TypeError),
        (np.ma.zeros(2), TypeError),
        (None, TypeError),
    ],
)
def test_wrap_refuses(allocator, source, error):
    with pytest.raises(error):
        allocator.wrap(source)


def test_a_memory_type_that_is_given_is_enforced(allocator):
    buffer = allocator.allocate(4, memory_type=MemoryType.DEVICE_LOCAL)
    assert buffer.read() == bytes(4)
    with pytest.raises(hal.PermissionDeniedError):
        buffer.asarray()


def test_classes_built_without_their_factories_raise():
    with pytest.raises(TypeError):
        hal.HostBuffer()
    with pytest.raises(TypeError):
        hal.HostAllocator(None)
    with pytest.raises(hal.PermissionDeniedError):
        hal.HostBuffer.__new__(hal.HostBuffer).read()
