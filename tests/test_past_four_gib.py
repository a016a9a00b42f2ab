"""Offsets and lengths that do not fit 31 or 32 bits, on the host."""

import numpy as np
import pytest

import hal

GiB = 1 << 30
SIZE = 4 * GiB + 4098
pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def buffer():
    with open("/proc/meminfo") as file:
        available = next(int(line.split()[1]) for line in file if "MemAvailable" in line) << 10
    if available < 6 * GiB:
        pytest.skip("needs 6 GiB of free memory")
    return hal.device().allocator.allocate(SIZE)


def test_offsets(buffer):
    array = buffer.asarray()
    with hal.device().command_buffer() as cb:
        cb.update(buffer, b"abcd", 2 * GiB - 2)
        cb.copy(buffer, buffer, 4 * GiB - 2, 2 * GiB - 2, 4)
        cb.fill(buffer.subspan(4 * GiB), b"xy", 2, 4)
    hal.device().queue().submit(cb).wait()
    assert array[2 * GiB - 2 :][:4].tobytes() == b"abcd"
    assert array[4 * GiB - 2 :][:8].tobytes() == buffer.read(4 * GiB - 2, 8) == b"abcdxyxy"
    assert not array[:8].any()


def test_lengths(buffer):
    array = buffer.asarray()
    places = np.r_[0 : SIZE - 1 : 999_983, 2 * GiB, 4 * GiB - 1, 4 * GiB, SIZE - 2]
    buffer.fill(b"\0\1\2", 0, SIZE // 3 * 3)
    assert np.array_equal(array[places], places % 3)

    array[-1] = 0xFF
    hal.copy(array[:-1], array[1:])
    assert np.array_equal(array[places[:-1]], (places[:-1] + 1) % 3)
    assert array[-2] == 0xFF
