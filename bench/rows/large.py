"""Fills and copies that the memory system limits, and the sweep over sizes and offsets."""

from functools import cache

import numpy as np
from harness import GiB, KiB, MiB, Row, Size, declared_row
from operands import blank, noise
from peers import Iree, JaxCall, Pocl, start_jax, start_warp, warp_array

import hal

LARGE = 256 * MiB
PATTERN = 0x01020304
ROUND_SIZES = [{"size": Size(64 << shift), "offset": 0} for shift in range(0, 25, 2)]
ODD_SIZES = [
    {"size": Size(size), "offset": offset}
    for size, offset in [
        (61, 1),
        (5 * KiB + 7, 3),
        (97 * KiB + 1, 13),
        (MiB + 333, 1),
        (7 * MiB + 5, 33),
        (45 * MiB + 11, 7),
        (GiB // 3, 5),
    ]
]


def rows(verb, detail, target):
    """Return a decorator that adds a side to the headline row and to both sweeps."""
    options = {"nbytes": lambda size, offset: size}
    headline = [{"size": Size(LARGE), "offset": 0}]
    group = [
        Row(f"{verb}, {detail}{{size}}", target, cases=headline, **options),
        Row(f"Sweep: {verb.lower()} {{size}}", 1, cases=ROUND_SIZES, **options),
        Row(f"Sweep, odd: {verb.lower()} {{size}} at +{{offset}}", 1, cases=ODD_SIZES, **options),
    ]
    return lambda name: lambda steps: [row.side(name)(steps) for row in group]


allocate_fill = Row("Allocate, fill, free, 256 MiB", target=5, nbytes=LARGE)
allocate_copy = Row("Allocate, copy, free, 256 MiB", target=3.5, nbytes=LARGE)
fill_side = rows("Fill", "4-byte pattern, ", 2)
copy_side = rows("Copy", "", 1.6)


def fill_value(offset):
    """Four bytes where they fit, and single bytes at the odd places."""
    return (np.uint8, 7) if offset else (np.int32, PATTERN)


def fill_operands(size, offset):
    dtype, value = fill_value(offset)
    return blank(size, offset).view(dtype), value


def copy_operands(size, offset):
    return blank(size, offset), noise(size, 2 * offset)


@cache
def numba_loops():
    import numba

    @numba.njit(parallel=True)
    def fill(x, value):
        for i in numba.prange(len(x)):
            x[i] = value

    @numba.njit(parallel=True)
    def copy(dst, src):
        for i in numba.prange(len(dst)):
            dst[i] = src[i]

    return fill, copy


@fill_side("hal")
def _(size, offset):
    x, value = fill_operands(size, offset)
    yield "hal.fill(x, value)"
    assert (x == value).all()


@fill_side("numpy")
def _(size, offset):
    x, value = fill_operands(size, offset)
    yield "x.fill(value)"
    assert (x == value).all()


@fill_side("torch")
def _(size, offset):
    import torch

    x, value = fill_operands(size, offset)
    tensor = torch.from_numpy(x)
    yield "tensor.fill_(value)"
    assert (x == value).all()


@fill_side("numba prange")
def _(size, offset):
    x, value = fill_operands(size, offset)
    fill, _ = numba_loops()
    yield "fill(x, value)"
    assert (x == value).all()


# JAX chooses where its arrays lie, so it is not in the sweeps over offsets.
@declared_row("Fill, 4-byte pattern, {size}").side("jax")
def _(size, offset):
    x, value = fill_operands(size, offset)
    run = JaxCall(lambda x, value: [x.at[...].set(value)], [x], [np.int32(value)])
    yield run
    run.store()
    assert (x == value).all()


@fill_side("iree local-task")
def _(size, offset):
    iree = Iree("local-task")
    dtype, value = fill_value(offset)
    memory = blank(size + offset)  # IREE imports aligned memory only
    arguments = iree.wrap(memory), dtype(value).tobytes(), offset, size, True
    yield "cb = iree.record(); cb.fill(*arguments); iree.execute(cb)"
    assert (memory[offset:].view(dtype) == value).all()


@fill_side("pocl")
def _(size, offset):
    pocl = Pocl()
    x, value = fill_operands(size, offset)
    buffer, pattern = pocl.wrap(x), x.dtype.type(value)
    yield "pocl.api.enqueue_fill_buffer(pocl.queue, buffer, pattern, 0, size).wait()"
    assert (x == value).all()


@fill_side("warp")
def _(size, offset):
    x, value = fill_operands(size, offset)
    array = warp_array(x)
    yield "array.fill_(value)"
    assert (x == value).all()


@copy_side("hal")
def _(size, offset):
    dst, src = copy_operands(size, offset)
    yield "hal.copy(dst, src)"
    assert np.array_equal(dst, src) and dst.all()


@copy_side("numpy")
def _(size, offset):
    dst, src = copy_operands(size, offset)
    yield "dst[...] = src"
    assert np.array_equal(dst, src) and dst.all()


@copy_side("torch")
def _(size, offset):
    import torch

    dst, src = copy_operands(size, offset)
    target, source = map(torch.from_numpy, (dst, src))
    yield "target.copy_(source)"
    assert np.array_equal(dst, src) and dst.all()


@copy_side("numba prange")
def _(size, offset):
    dst, src = copy_operands(size, offset)
    _, copy = numba_loops()
    yield "copy(dst, src)"
    assert np.array_equal(dst, src) and dst.all()


@declared_row("Copy, {size}").side("jax")
def _(size, offset):
    dst, src = copy_operands(size, offset)
    run = JaxCall(lambda dst, src: [src.copy()], [dst], [src])
    yield run
    run.store()
    assert np.array_equal(dst, src) and dst.all()


@copy_side("iree local-task")
def _(size, offset):
    iree = Iree("local-task")
    dst, src = blank(size + offset), noise(size + 2 * offset)
    arguments = iree.wrap(src), iree.wrap(dst), 2 * offset, offset, size, True
    yield "cb = iree.record(); cb.copy(*arguments); iree.execute(cb)"
    assert np.array_equal(dst[offset:], src[2 * offset :]) and dst[offset:].all()


@copy_side("pocl")
def _(size, offset):
    pocl = Pocl()
    dst, src = copy_operands(size, offset)
    target, source = map(pocl.wrap, (dst, src))
    yield "pocl.copy(pocl.queue, source, target, size).wait()"
    assert np.array_equal(dst, src) and dst.all()


@copy_side("warp")
def _(size, offset):
    warp = start_warp()
    dst, src = copy_operands(size, offset)
    target, source = map(warp_array, (dst, src))
    yield "warp.copy(target, source)"
    assert np.array_equal(dst, src) and dst.all()


@allocate_fill.side("hal")
def _():
    array = yield "hal.full(LARGE // 4, PATTERN, np.int32)"
    assert array.nbytes == LARGE and (array == PATTERN).all()


@allocate_fill.side("numpy")
def _():
    array = yield "np.full(LARGE // 4, PATTERN, np.int32)"
    assert array.nbytes == LARGE and (array == PATTERN).all()


@allocate_fill.side("torch")
def _():
    import torch

    tensor = yield "torch.full((LARGE // 4,), PATTERN, dtype=torch.int32)"
    assert tensor.nbytes == LARGE and (tensor == PATTERN).all()


# NumPy asks for huge pages, which numba's own allocator does not.
@allocate_fill.side("numba prange")
def _():
    fill, _ = numba_loops()

    def full():
        array = np.empty(LARGE // 4, np.int32)
        fill(array, PATTERN)
        return array

    array = yield full
    assert array.nbytes == LARGE and (array == PATTERN).all()


@allocate_fill.side("jax")
def _():
    jax = start_jax()
    full = jax.jit(lambda value: jax.numpy.full(LARGE // 4, value, np.int32))
    array = yield "full(PATTERN).block_until_ready()"
    assert array.nbytes == LARGE and (array == PATTERN).all()


@allocate_copy.side("hal")
def _():
    src = noise(LARGE)
    array = yield "hal.clone(src)"
    assert np.array_equal(array, src) and not np.shares_memory(array, src)


@allocate_copy.side("numpy")
def _():
    src = noise(LARGE)
    array = yield "src.copy()"
    assert np.array_equal(array, src)


@allocate_copy.side("numba prange")
def _():
    src, (_, copy) = noise(LARGE), numba_loops()

    def clone():
        array = np.empty_like(src)
        copy(array, src)
        return array

    array = yield clone
    assert np.array_equal(array, src)


@allocate_copy.side("jax")
def _():
    jax = start_jax()
    src, clone = jax.device_put(noise(LARGE)), jax.jit(jax.numpy.copy)
    array = yield "clone(src).block_until_ready()"
    assert np.array_equal(array, src)
    assert array.unsafe_buffer_pointer() != src.unsafe_buffer_pointer()


@allocate_copy.side("torch")
def _():
    import torch

    src = torch.from_numpy(noise(LARGE))
    tensor = yield "src.clone()"
    assert torch.equal(tensor, src)
