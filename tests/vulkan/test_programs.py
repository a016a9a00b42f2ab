"""Random programs over device-local, mapped and plain memory, against NumPy."""

import itertools
import math
import random

import numpy as np
import pytest

import hal
from hal.vulkan import VulkanDevice

DTYPES = [np.dtype(name) for name in ("u1", "i2", "u4", "i8", "c16", "V3")]
INDEX_DTYPES = [np.dtype(name) for name in ("i8", "i4", "u2", "i1", ">i4", "u8")]
SKIP = 99


@pytest.fixture(scope="module", params=["shaders", "driver"])
def mover(request, gpu):
    """A device that moves all bytes one way. The validation layer sees only the driver's."""
    with VulkanDevice() as device:
        device._engine.set_driver_size(1 << 62 if request.param == "shaders" else 1)
        yield device


@pytest.fixture(scope="module")
def mix(mover, glsl):
    return mover.load_executable(
        glsl("""
        layout(local_size_x = 32) in;
        layout(binding = 0) buffer Y { uint y[]; };
        layout(binding = 1) readonly buffer X { uint x[]; };
        layout(push_constant) uniform Constants { uint a; };
        void main() { uint i = gl_GlobalInvocationID.x; y[i] = 3 * y[i] + x[i] + a; }
    """)
    )[0]


class World:
    """Three arenas, a model of each, and random commands on them.

    A command is a function of where to issue it, and a function that does it to the models.
    """

    def __init__(self, device, mix, seed, size):
        self.random = random.Random(seed)
        self.device, self.mix, self.size = device, mix, size
        self.models = np.random.default_rng(seed).integers(0, 256, (3, size), np.uint8)
        self.arenas = [
            device.allocator.allocate(size),
            device.allocator.allocate(size, memory_type=hal.MemoryType.HOST_VISIBLE),
            hal.device().allocator.allocate(size),
        ]
        for arena, model in zip(self.arenas, self.models, strict=True):
            arena.write(model)

    def span(self, length, alignment=1):
        which = self.random.choice([0, 0, 0, 1, 2, 2])
        start = self.random.randint(0, self.size - length) // alignment * alignment
        return self.arenas[which].subspan(start, length), self.models[which][start : start + length]

    def length(self):
        return min(int(2 ** self.random.uniform(0, math.log2(self.size) + 1)) - 1, self.size)

    def shape(self, dtype, ndim):
        most = max(1, int((self.size / dtype.itemsize) ** (1 / max(ndim, 1)) / 2))
        return [self.random.choice([1, most, self.random.randint(0, most)]) for _ in range(ndim)]

    def view(self, dtype, shape, alignment=None):
        """Return a randomly strided operand of this shape, and its model."""
        steps = [self.random.choice([1, 1, 1, -1, 2, -2]) for _ in shape]
        order = list(range(len(shape)))
        if self.random.random() < 0.3:
            self.random.shuffle(order)
        whole = [shape[axis] * abs(steps[axis]) for axis in order]
        alignment = alignment or self.random.choice([1, dtype.itemsize, 16])
        buffer, model = self.span(math.prod(whole) * dtype.itemsize, alignment)
        is_array = buffer.memory_type & hal.MemoryType.HOST_VISIBLE and self.random.random() < 0.5
        operand = (buffer.asarray if is_array else buffer.view)(dtype, whole)
        key = (*(slice(None, None, step) for step in steps), ...)
        axes = np.argsort(order).tolist()
        return operand.transpose(axes)[key], model.view(dtype).reshape(whole).transpose(axes)[key]

    def fill(self):
        period = min(self.random.choice([1, 2, 3, 4, 7, 16, 100, 5001, 70001]), self.size)
        pattern = self.random.randbytes(period)
        dst, model = self.span(self.length() // period * period)
        repeated = np.frombuffer(pattern * (len(model) // period), np.uint8)
        return lambda way: way.fill(dst, pattern), lambda: np.copyto(model, repeated)

    def copy(self):
        length = self.length()
        (dst, written), (src, read) = self.span(length), self.span(length)
        return lambda way: way.copy(dst, src), lambda: np.copyto(written, read.copy())

    def update(self):
        data = np.frombuffer(self.random.randbytes(self.length()), np.uint8)
        dst, model = self.span(len(data))
        return lambda way: getattr(way, "update", way.copy)(dst, data), lambda: np.copyto(
            model, data
        )

    def strided_copy(self):
        dtype = self.random.choice(DTYPES)
        shape = self.shape(dtype, self.random.randint(0, 4))
        narrower = [self.random.choice([1, n, n, n, n]) for n in shape]
        (dst, written), (src, read) = self.view(dtype, shape), self.view(dtype, narrower)
        return lambda way: way.copy(dst, src), lambda: np.copyto(written, read.copy())

    def strided_fill(self):
        dtype = self.random.choice(DTYPES[:-1])
        dst, model = self.view(dtype, self.shape(dtype, self.random.randint(1, 3)))
        value = self.random.randrange(100)
        return lambda way: way.fill(dst, value), lambda: model.fill(value)

    def anywhere(self, array):
        """Return the values of an array on the host or on the device."""
        if self.random.random() < 0.4:
            return array
        view = self.device.allocator.allocate(2 * array.nbytes).view(array.dtype)[::-2]
        hal.copy(view, array)
        return view

    def copy_blocks(self):
        dtype = self.random.choice(DTYPES)
        shape = self.shape(dtype, self.random.randint(1, 3))
        axis = self.random.randrange(len(shape))
        shape[axis] = min(max(shape[axis], 1), 90)
        (dst, written), (src, read) = self.view(dtype, shape), self.view(dtype, shape)
        absent = self.random.choice([None, None, 0, 1])
        count = self.random.randint(0, shape[axis]) if absent is None else shape[axis]
        lists = [self.random.choices([SKIP, *range(shape[axis])], k=count) for _ in range(2)]
        indices = [
            self.anywhere(np.array(each, self.random.choice(INDEX_DTYPES)))
            if self.random.random() < 0.7
            else each
            for each in lists
        ]
        if absent is not None:
            lists[absent], indices[absent] = range(count), None

        def model():
            before = np.moveaxis(read, axis, 0).copy()
            for to, source in zip(*lists, strict=True):
                if SKIP not in (to, source):
                    np.moveaxis(written, axis, 0)[to, ...] = before[source, ...]

        return lambda way: way.copy_blocks(dst, src, *indices, axis=axis, skip=SKIP), model

    def dispatch(self):
        dtype = np.dtype(np.uint32)
        (length,) = self.shape(dtype, 1)
        shape = [length + (length == 1)]  # one item counts as contiguous, so it must be aligned
        (y, written), (x, read) = self.view(dtype, shape, 256), self.view(dtype, shape, 256)
        first = self.random.randint(0, shape[0])
        count = self.random.randint(0, shape[0] - first)
        grid = count
        if self.random.random() < 0.3:
            grid = self.device.allocator.allocate(12)
            grid.write(np.array([count, 1, 1], np.uint32))
        items, a = slice(first, first + count), self.random.randrange(1000)

        def model():
            written[items] = 3 * written[items] + read[items] + a

        return lambda way: way.dispatch(self.mix, grid, y, x, a, offset=first), model

    def commands(self, count):
        kinds = [self.fill, self.copy, self.copy, self.update, self.strided_copy]
        kinds += [self.strided_copy, self.strided_fill, self.copy_blocks, self.dispatch]
        return [self.random.choice(kinds)() for _ in range(count)]

    def check(self):
        for arena, model in zip(self.arenas, self.models, strict=True):
            np.testing.assert_array_equal(np.frombuffer(arena.read(), np.uint8), model)


def run_now(world, commands):
    for issue, model in commands:
        issue(hal)
        model()


def run_recorded(world, commands):
    with world.device.command_buffer() as cb:
        for issue, _ in commands:
            issue(cb)
    cb.run()
    cb.run(repeat=2)
    for _, model in commands * 3:
        model()


def run_queued(world, commands):
    with world.device.queue(hal.QueueMode.ASYNC_ORDERED) as queue:
        for issue, model in commands:
            issue(queue)
            model()
        queue.synchronize()


@pytest.mark.parametrize("run", [run_now, run_recorded, run_queued])
@pytest.mark.parametrize(("size", "programs"), [(1024, 8), (100_000, 3), (3_000_000, 1)])
def test_random_programs_match_numpy(mover, mix, run, size, programs, pytestconfig):
    if pytestconfig.getoption("hypothesis_profile") == "thorough":
        programs *= 25
    for seed in range(programs):
        world = World(mover, mix, 1000 * seed + size + len(run.__name__), size)
        run(world, world.commands(25))
        world.check()


def test_every_alignment_of_a_copy_and_a_fill(mover):
    source = np.random.default_rng(0).integers(0, 256, 256, np.uint8)
    cases = list(itertools.product(range(17), range(17), [1, 15, 16, 33, 60]))
    expected = np.zeros((len(cases), 2, 128), np.uint8)
    src, dst = mover.allocator.allocate(256), mover.allocator.allocate(expected.size)
    src.write(source)
    with mover.command_buffer() as cb:
        for row, (to, start, length) in enumerate(cases):
            cb.copy(dst, src, 256 * row + to, start, length)
            expected[row, 0, to : to + length] = source[start : start + length]
            pattern = source[: start + 1]
            repeats = length // len(pattern) + 1
            cb.fill(dst.subspan(256 * row + 128 + to, repeats * len(pattern)), pattern.tobytes())
            expected[row, 1, to : to + repeats * len(pattern)] = np.tile(pattern, repeats)
    cb.run()
    assert dst.read() == expected.tobytes()
