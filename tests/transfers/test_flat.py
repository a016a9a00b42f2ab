"""Contiguous fills and copies, on every vector path and with every kind of store."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hal
from hal.runtime import machine

randoms = st.randoms(use_true_random=True)


def any_length(random):
    return random.randint(0, random.choice([20, 300, 1000, 20_000, 200_000]))


@given(randoms)
def test_fill_with_any_pattern(vector_path, any_machine, any_way, layouts, random):
    length = random.choice([1, 2, 3, 4, 7, 8, 12, 16, 32, 64, 65, 128, 1000, 4096, 16384, 20_001])
    pattern = random.randbytes(length)
    size = any_length(random) // length * length
    arena = layouts.Arena(random, size)
    start = random.randint(64, 192)
    with any_machine(random):
        any_way(random)(
            "fill", hal.device().allocator.wrap(arena.bytes[start : start + size]), pattern
        )
    arena.twin[start : start + size] = np.frombuffer(pattern * (size // length), np.uint8)
    arena.check()


@given(randoms)
def test_copy_at_any_distance(vector_path, any_machine, any_way, layouts, random):
    size = any_length(random)
    distance = random.choice([0, 1, 63, 4096, 8193, size // 2, size, size + 7, any_length(random)])
    arena = layouts.Arena(random, size + distance)
    low = random.randint(64, 192)
    dst, src = random.sample([low, low + distance], 2)
    with any_machine(random):
        any_way(random)("copy", arena.bytes[dst : dst + size], arena.bytes[src : src + size])
    arena.twin[dst : dst + size] = arena.twin[src : src + size].copy()
    arena.check()


def test_every_short_fill(vector_path):
    for length in 1, 2, 3, 4, 8, 16, 32, 64:
        pattern = bytes(range(1, length + 1))
        for size in range(0, 400, length):
            memory = bytearray(size + 80)
            start = 1 + size % 67
            hal.fill(np.frombuffer(memory, f"V{length}", size // length, start), np.void(pattern))
            assert memory == bytes(start) + pattern * (size // length) + bytes(80 - start)


@pytest.mark.parametrize("distance", [1, 5000, 9000, 3 << 20])
def test_long_overlapping_moves_take_several_rounds(distance):
    original = np.arange(5 << 20, dtype=np.uint32).view(np.uint8)
    for dst, src in (
        (slice(distance, None), slice(-distance)),
        (slice(-distance), slice(distance, None)),
    ):
        moved, expected = original.copy(), original.copy()
        hal.copy(moved[dst], moved[src])
        expected[dst] = original[src]
        assert np.array_equal(moved, expected)


def test_the_machine_is_described():
    assert machine.vector_paths()[0] == "portable"
    assert machine.vector_path() == machine.vector_paths()[-1]
    sizes = [size for _level, size in sorted(machine.cache_sizes().items())]
    assert all(size >= 1024 for size in sizes)
    with pytest.raises(ValueError, match="mmx.*portable"):
        machine.set_vector_path("mmx")


@pytest.mark.parametrize("distance", [0, 1, 16, 63, 64, 4095])
def test_copies_whose_sides_lie_alike_in_their_pages(vector_path, distance):
    memory = np.random.default_rng(0).integers(0, 256, 1 << 18, np.uint8)
    for size in 513, 700, 16 << 10, 70_001:
        expected = memory.copy()
        dst, src = slice((1 << 17) + 5 + distance, None), slice(5, None)
        expected[dst][:size] = expected[src][:size]
        hal.copy(memory[dst][:size], memory[src][:size])
        assert np.array_equal(memory, expected)


@pytest.mark.parametrize(
    "pattern", [bytes(1), bytes(8), bytes(63) + b"\1", b"\1" + bytes(3), b"abc"]
)
@pytest.mark.parametrize("cache", [0, 200_000])
def test_fills_past_the_cache(vector_path, pattern, cache):
    size = 1_500_000 // len(pattern) * len(pattern)
    memory = bytearray(b"\xff" * (size + 400))
    before = machine.assume_cache_sizes(0, cache)
    try:
        hal.fill(memoryview(memory)[133 : 133 + size], pattern)
    finally:
        machine.assume_cache_sizes(*before)
    assert memory == b"\xff" * 133 + pattern * (size // len(pattern)) + b"\xff" * 267


def test_a_path_can_be_forced(vector_path):
    assert machine.vector_path() == vector_path
