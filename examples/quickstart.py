"""Normalize a large array with hal and with NumPy, check that they agree, and time both."""

from timeit import repeat

import numpy as np

import hal

x = np.random.default_rng(0).random(32 << 20, np.float32)  # 128 MiB
expected, result = np.empty_like(x), hal.empty(x.shape, x.dtype)


def compare(work, with_numpy, with_hal):
    numpy_time, hal_time = (min(repeat(f, number=1, repeat=5)) for f in (with_numpy, with_hal))
    print(
        f"{work:<22} NumPy {numpy_time * 1e3:6.1f} ms   hal {hal_time * 1e3:6.1f} ms"
        f"   {numpy_time / hal_time:4.1f}x"
    )


# 1. Now: one-line calls on ordinary arrays, on every core.
compare("Copy to a new array", x.copy, lambda: hal.clone(x))
assert np.array_equal(hal.clone(x), x)


# 2. Recorded: hal checks and plans the steps once, then runs them tile by tile, in the cache.
def normalize(apply, out):
    apply(np.subtract, x, 0.5, out=out)
    apply(np.multiply, out, 3.0, out=out)
    apply(np.absolute, out, out=out)
    apply(np.sqrt, out, out=out)


def at_once(ufunc, *inputs, out):
    ufunc(*inputs, out=out)


device = hal.device()
with device.command_buffer() as cb:
    normalize(cb.apply, result)
compare("Four ufuncs in a row", lambda: normalize(at_once, expected), cb.run)
assert np.array_equal(result, expected)

# 3. Queued: the call returns at once, and Python is free until it waits.
queue = device.queue()
queue.fill(result, 0)
done = queue.submit(cb)
done.wait()
assert np.array_equal(result, expected)
print("hal's results equal NumPy's.")
