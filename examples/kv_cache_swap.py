"""Swap sequences of a paged KV cache out to spare memory, and back into other blocks.

The swap is recorded once. Its block numbers are slots, so each run moves other blocks, and -1 pads
a sequence that is shorter than the longest.
"""

import time

import numpy as np

import hal

LAYERS, BLOCKS, TOKENS, HEADS, HEAD_SIZE = 8, 512, 16, 4, 128
SHAPE = (LAYERS, 2, BLOCKS, TOKENS, HEADS, HEAD_SIZE)  # keys and values; 128 MiB of float16
MOST_BLOCKS = 128  # of one sequence


def record_swap():
    with hal.device().command_buffer(label="swap") as cb:
        dst, src = (cb.slot(name, SHAPE, np.float16) for name in ("dst", "src"))
        to, at = (cb.slot(name, (MOST_BLOCKS,), np.int32) for name in ("to", "at"))
        cb.copy_blocks(dst, src, to, at, axis=2, skip=-1)
    return cb


def padded(blocks):
    table = np.full(MOST_BLOCKS, -1, np.int32)
    table[: len(blocks)] = blocks
    return table


def main():
    random = np.random.default_rng(0)
    cache = random.integers(0, 15_000, SHAPE, np.int16).view(np.float16)
    spare = hal.full(SHAPE, 0, np.float16)
    expected_cache, expected_spare = cache.copy(), spare.copy()
    swap, queue = record_swap(), hal.device().queue()
    ours = theirs = 0.0

    for _ in range(10):
        count = random.integers(MOST_BLOCKS // 2, MOST_BLOCKS)
        old, parked, new = (random.permutation(BLOCKS)[:count] for _ in range(3))

        start = time.perf_counter()
        out = {"dst": spare, "src": cache, "to": padded(parked), "at": padded(old)}
        back = {"dst": cache, "src": spare, "to": padded(new), "at": padded(parked)}
        queue.submit(swap, bindings=out)
        done = queue.submit(swap, bindings=back)  # a server would schedule its next batch here
        done.wait()

        middle = time.perf_counter()
        expected_spare[:, :, parked] = expected_cache[:, :, old]
        expected_cache[:, :, new] = expected_spare[:, :, parked]
        ours, theirs = ours + middle - start, theirs + time.perf_counter() - middle

    assert np.array_equal(cache.view(np.int16), expected_cache.view(np.int16))
    assert np.array_equal(spare.view(np.int16), expected_spare.view(np.int16))
    print(f"20 swaps, equal to NumPy's: hal {1000 * ours:.0f} ms, NumPy {1000 * theirs:.0f} ms")


if __name__ == "__main__":
    main()
