"""Strided copies, fills and updates against NumPy."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hal

randoms = st.randoms(use_true_random=True)
more = settings(max_examples=2 * settings().max_examples)


def two_layouts(layouts, random):
    dtype = layouts.dtype(random)
    shape = layouts.shape(random, random.choice([100, 200_000]) // dtype.itemsize)
    target = layouts.strides(random, shape, dtype)
    return target, layouts.strides(random, shape, dtype, broadcast=True)


def check_copy(layouts, way, arena, dst, src):
    expected = layouts.raw(src).copy()
    way("copy", dst, src)
    layouts.raw(arena.twin_of(dst))[...] = expected
    arena.check()


@more
@given(randoms)
def test_copy(vector_path, any_machine, any_way, layouts, random):
    target, source = two_layouts(layouts, random)
    arena = layouts.Arena(random, target.span)
    src = layouts.Arena(random, source.span).place(source)
    with any_machine(random):
        check_copy(layouts, any_way(random), arena, arena.place(target), src)


@more
@given(randoms)
def test_overlapping_copy(any_machine, any_way, layouts, random):
    target, source = two_layouts(layouts, random)
    if random.random() < 0.5:
        source = target
    arena = layouts.Arena(random, max(target.span, source.span))
    with any_machine(random):
        check_copy(layouts, any_way(random), arena, arena.place(target), arena.place(source))


@given(randoms)
def test_fill(vector_path, any_machine, any_way, layouts, random):
    target, _ = two_layouts(layouts, random)
    arena = layouts.Arena(random, target.span)
    dst = layouts.raw(arena.place(target))
    value = np.void(random.randbytes(dst.itemsize))
    with any_machine(random):
        any_way(random)("fill", dst, value)
    arena.twin_of(dst)[...] = value
    arena.check()


@given(randoms)
def test_update(any_machine, ways, layouts, random):
    target, source = two_layouts(layouts, random)
    arena = layouts.Arena(random, target.span)
    dst, data = arena.place(target), layouts.Arena(random, source.span).place(source)
    with any_machine(random):
        random.choice([ways.recorded, ways.queued])("update", dst, data)
    layouts.raw(arena.twin_of(dst))[...] = layouts.raw(data)
    arena.check()


@given(randoms)
def test_transpose(vector_path, any_machine, ways, layouts, random):
    dtype = np.dtype(random.choice(["u1", "u2", "u4", "u8"]))
    rows, columns = (random.choice([2, 15, 16, 33, 64, 130, 256, 577, 1024]) for _ in range(2))
    size = rows * columns * dtype.itemsize
    arena = layouts.Arena(random, size)
    dst = np.ndarray((rows, columns), dtype, arena.bytes, random.randint(64, 128))
    src = np.ndarray((columns, rows), dtype, layouts.Arena(random, size).bytes)
    with any_machine(random):
        check_copy(layouts, ways.now, arena, dst, random.choice([src.T, np.rot90(src)]))


@pytest.fixture
def fenced_page():
    """One page of counting bytes, between two that fault when they are touched."""
    size = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    for start in 0, 2 * size:
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), 0) == 0
    page = pages[size : 2 * size]
    page[...] = np.arange(size) % 251
    return page


PIXEL_MOVES = {
    "to planes": lambda pixels: pixels.T,
    "from planes": lambda pixels: pixels.reshape(pixels.shape[::-1]).T,
    "swap channels": lambda pixels: pixels[:, ::-1],
    "drop the first channel": lambda pixels: pixels[:, 1:],
    "mirror": lambda pixels: pixels[::-1],
    "mirror to planes": lambda pixels: pixels[::-1].T,
    "mirror from planes": lambda pixels: pixels.reshape(pixels.shape[::-1]).T[::-1],
    "last channel": lambda pixels: pixels[:, -1],
    "reverse": lambda pixels: pixels.ravel()[::-1],
    "repeat a channel": lambda pixels: np.broadcast_to(pixels[:, -1:], pixels.shape),
}


@pytest.mark.parametrize("move", PIXEL_MOVES)
def test_pixel_moves_read_nothing_past_the_ends(vector_path, fenced_page, move):
    for dtype in np.uint8, np.uint16, np.uint32, np.uint64:
        items = fenced_page.view(dtype)
        for channels in range(2, 10):
            used = items.size // channels * channels
            for part in items[:used], items[items.size - used :]:
                src = PIXEL_MOVES[move](part.reshape(-1, channels))
                padded = np.full(src.size + 32, 255, dtype)
                hal.copy(padded[16:-16].reshape(src.shape), src)
                assert np.array_equal(padded, np.pad(src.ravel(), 16, constant_values=255))


def test_long_runs_are_cut_into_pieces(vector_path):
    src = np.random.default_rng(0).integers(0, 256, (3, 300_007), np.uint8)
    dst = np.zeros((3, 300_100), np.uint8)
    hal.copy(dst[::-1, 50:-43], src)
    assert np.array_equal(dst, np.pad(src[::-1], [(0, 0), (50, 43)]))


def test_most_dimensions():
    src = np.arange(1 << 14, dtype=np.uint16).reshape((2,) * 14 + (1,) * 50).T
    assert np.array_equal(hal.clone(src).ravel(), src.ravel())


@pytest.mark.unsanitized
def test_only_real_overlap_takes_a_temporary(run_script):
    run_script("""
        import resource
        import numpy as np, hal

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

        x = np.ones((4096, 4096), np.float32)
        flat, blocks = x.ravel(), np.arange(2048)
        before = peak()
        hal.copy(x[:, :2048], x[:, 2048:][::-1])
        hal.copy(x[:, ::2], x[::-1, 1::2])
        hal.copy(x[:, ::2], x[:, ::2])
        hal.copy(flat[1:], flat[:-1])
        hal.copy_blocks(x, x, 2 * blocks, 2 * blocks + 1)
        hal.copy_blocks(x[:, :2048], x[:, 2048:], blocks, blocks)
        assert peak() - before < x.nbytes // 8, peak() - before
        hal.copy(x, x.T)
        assert peak() - before < x.nbytes * 5 // 4, peak() - before
    """)
