"""What the tests of the host's transfer loops share: machine settings and guarded operands."""

import contextlib
import math
from types import SimpleNamespace

import numpy as np
import pytest
from hal.runtime.tuning import set_share_cost

import hal
from hal.runtime import machine

NOISE = np.random.default_rng(0).integers(0, 256, 1_000_003, np.uint8)
CACHES = [(0, 0), (0, 4000), (0, 1 << 30), (1 << 30, 1 << 30)]
DTYPES = [
    *["u1", "u1", "u1", "i2", "i2", "f4", "f4", "f4", "f8", "f8", "c16", ">i4", "M8[ns]"],
    *["S3", "V5", "U3", "V24", "V40", "V100", [("a", "u1"), ("b", "<f8")]],
]


@pytest.fixture(params=machine.vector_paths())
def vector_path(request):
    before = machine.set_vector_path(request.param)
    yield request.param
    machine.set_vector_path(before)


@pytest.fixture
def any_machine():
    """Return a context in which the thread count, the share cost and the caches are random."""

    @contextlib.contextmanager
    def vary(random):
        threads = hal.get_num_threads()
        hal.set_num_threads(random.choice([1, 2, 2, 5]))
        cost = set_share_cost(random.choice([16, 16, 2000, 128 << 10]))
        caches = machine.assume_cache_sizes(*random.choice(CACHES))
        try:
            yield
        finally:
            machine.assume_cache_sizes(*caches)
            set_share_cost(cost)
            hal.set_num_threads(threads)

    return vary


def run_recorded(operation, *arguments, **options):
    with hal.device().command_buffer() as commands:
        getattr(commands, operation)(*arguments, **options)
    commands.run()


def run_queued(operation, *arguments, **options):
    with hal.device().queue() as queue:
        getattr(queue, operation)(*arguments, **options).wait()


@pytest.fixture
def ways():
    """The three ways in, each a function of an operation's name and arguments."""
    return SimpleNamespace(
        now=lambda operation, *arguments, **options: getattr(hal, operation)(*arguments, **options),
        recorded=run_recorded,
        queued=run_queued,
    )


@pytest.fixture
def any_way(ways):
    return lambda random: random.choice([ways.now, ways.now, ways.recorded, ways.queued])


class Arena:
    """Noise that operands are cut from, and a twin for NumPy. All the rest is guard bytes."""

    def __init__(self, random, size):
        self.random = random
        self.bytes = np.resize(NOISE[random.randrange(1000) :][: size + 256], size + 256)
        self.twin = self.bytes.copy()

    def twin_of(self, view):
        offset = view.ctypes.data - self.bytes.ctypes.data if view.size else 0
        return np.ndarray(view.shape, view.dtype, self.twin, offset, view.strides)

    def place(self, layout):
        """Return a view that follows `layout`, anywhere but at the very ends."""
        start = 64 + self.random.randint(0, self.bytes.size - 128 - layout.span)
        if self.random.random() < 0.6:
            start -= (self.bytes.ctypes.data + start) % self.random.choice([16, 64])
        return np.ndarray(
            layout.shape, layout.dtype, self.bytes, start + layout.first, layout.steps
        )

    def check(self):
        wrong = np.flatnonzero(self.bytes != self.twin)
        assert wrong.size == 0, f"{wrong.size} bytes differ, from {wrong[0]} to {wrong[-1]}"


class Layouts:
    """Makes random shapes and strides, of the kinds that each loop is written for."""

    Arena = Arena

    @staticmethod
    def dtype(random):
        return np.dtype(random.choice(DTYPES))

    @staticmethod
    def shape(random, most_items, least_ndim=0):
        shape = []
        for _ in range(max(random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 6]), least_ndim)):
            room = max(most_items // max(math.prod(shape), 1), 1)
            extent = random.choice([1, 2, 3, 3, 4, 5, 8, 16, 17, 64, 100, 129, 256, 700, 5000])
            shape.append(0 if random.random() < 0.01 else min(extent, room))
        random.shuffle(shape)
        return tuple(shape)

    @staticmethod
    def strides(random, shape, dtype, *, broadcast=False):
        order = list(range(len(shape)))
        if random.random() < 0.5:
            random.shuffle(order)
        oddness = random.choice([0, 0, 0.15, 0.4])
        steps, span, first = [0] * len(shape), dtype.itemsize, 0
        for axis in reversed(order):
            if broadcast and random.random() < 0.1:
                continue
            step = span
            if random.random() < oddness:
                step = random.choice([span + 1, span + dtype.itemsize, 2 * span, 3 * span])
            span = step * max(shape[axis], 1)
            if random.random() < oddness:
                first += span - step
                step = -step
            steps[axis] = step
        return SimpleNamespace(shape=shape, dtype=dtype, steps=steps, span=span, first=first)

    @staticmethod
    def raw(array):
        """View the items as bytes, so that NumPy moves them whole and compares NaNs as equal."""
        return array.view(f"V{array.itemsize}")


@pytest.fixture
def layouts():
    return Layouts
