"""Buffers pickle by value."""

import copy
import pickle

import numpy as np
import pytest

import hal
from hal import BufferUsage, MemoryAccess, MemoryType

# Format 1, protocol 4: b"stored", with TRANSFER usage and READ access. Never regenerate it.
STORED = bytes.fromhex(
    "8004953f000000000000008c1168616c2e636f72652e7069636b6c696e67948c0e726573746f72655f627566"
    "6665729493944b01430673746f726564944b3f4b024b018794879452942e"
)


def test_a_stored_pickle_loads():
    buffer = pickle.loads(STORED)
    assert buffer.read() == b"stored"
    assert (buffer.usage, buffer.allowed_access) == (BufferUsage.TRANSFER, MemoryAccess.READ)


def test_a_later_format_is_refused():
    restore, (version, *state) = hal.device().allocator.allocate(1).__reduce_ex__(4)
    with pytest.raises(hal.InvalidArgumentError, match=f"format {version + 1}"):
        restore(version + 1, *state)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("size", [0, 5])
def test_any_buffer_comes_back_as_an_independent_host_buffer(device, protocol, size):
    span = device.allocator.allocate(100).subspan(3, size)
    span.fill(7)
    loaded = pickle.loads(pickle.dumps(span, protocol))
    assert isinstance(loaded, hal.HostBuffer)
    assert bytes(loaded) == b"\7" * size
    loaded.fill(1)
    assert span.read() == b"\7" * size


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b, 5))]
)
@pytest.mark.parametrize(
    "options",
    [
        {"usage": BufferUsage.MAPPING},
        {"usage": BufferUsage.TRANSFER},
        {"access": MemoryAccess.READ},
        {"memory_type": MemoryType.DEVICE_LOCAL},
        {"shared": True},
    ],
)
def test_flags_are_kept(duplicate, options):
    def flags(buffer):
        return buffer.size, buffer.memory_type, buffer.usage, buffer.allowed_access

    buffer = hal.device().allocator.allocate(4, **options)
    assert flags(duplicate(buffer)) == flags(buffer)


def test_an_unreadable_buffer_is_refused():
    with pytest.raises(hal.PermissionDeniedError):
        pickle.dumps(hal.device().allocator.allocate(4, access=MemoryAccess.WRITE))


def test_protocol_5_goes_out_of_band():
    buffer = hal.device().allocator.allocate(1 << 20)
    buffer.fill(3)
    frames = []
    stream = pickle.dumps(buffer, 5, buffer_callback=frames.append)
    assert len(stream) < 200
    assert np.shares_memory(pickle.loads(stream, buffers=frames).asarray(), buffer.asarray())
    for frame in bytes(frames[0]), memoryview(bytearray(1) + frames[0])[1:]:
        loaded = pickle.loads(stream, buffers=[frame])
        assert loaded.read() == buffer.read()
        assert loaded.asarray().flags.writeable
        assert loaded.asarray(np.complex128).flags.aligned
