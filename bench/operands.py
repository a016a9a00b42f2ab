"""The arrays that every side of a row works on, so that no library gains from its allocator."""

import ctypes
import os

import numpy as np

PAGE = 4096


def blank(size, offset=0):
    """Return zeroed bytes on warm pages that start `offset` bytes into a page."""
    block = np.empty(size + offset + PAGE, np.uint8)
    block.fill(0)
    start = -block.ctypes.data % PAGE + offset
    return block[start : start + size]


def noise(size, offset=0):
    """Return bytes that are never zero and repeat only at a prime distance."""
    array = blank(size, offset)
    period = np.random.default_rng(0).integers(1, 256, 1_000_003, np.uint8)
    for start in range(0, size, period.size):
        array[start : start + period.size] = period[: size - start]
    return array


class Scatter:
    """1,000 copies of 256 B between shuffled places, no two of them neighbours."""

    COUNT, LENGTH = 1000, 256

    def __init__(self):
        rng = np.random.default_rng(0)
        size = 2 * self.COUNT * self.LENGTH
        self.dst, self.src = blank(size), noise(size)
        places = [(rng.permutation(self.COUNT) * 2 * self.LENGTH).tolist() for _ in range(2)]
        self.offsets = list(zip(*places, strict=True))

    def views(self, dst, src):
        """Slice each copy's operands in advance, which spares a library that takes no offsets."""
        return [(dst[d : d + self.LENGTH], src[s : s + self.LENGTH]) for d, s in self.offsets]

    def is_done(self):
        expected = np.zeros_like(self.dst)
        for target, source in self.views(expected, self.src):
            target[...] = source
        return np.array_equal(self.dst, expected)


def give_back_free_memory():
    """Otherwise work could grow into what an earlier row has freed, and seem to take nothing."""
    ctypes.CDLL(None).malloc_trim(0)


def resident_bytes():
    give_back_free_memory()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
