"""Step the 2-D heat equation: record one step, then repeat it over two buffers that swap roles."""

import time

import numpy as np

import hal

RATE = np.float32(0.2)  # the explicit scheme is stable below 0.25


@hal.kernel
def diffuse(i, j, new: hal.Out[np.float32], old: hal.In[np.float32], rate: np.float32):
    around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
    new[i, j] = old[i, j] + rate * (around - 4 * old[i, j])


def record_step(shape):
    """Return a command buffer that updates all but the border, whose temperature is fixed."""
    with hal.device().command_buffer() as cb:
        new, old = (cb.slot(name, shape, np.float32) for name in ("new", "old"))
        cb.dispatch(diffuse, (shape[0] - 2, shape[1] - 2), new, old, RATE, offset=(1, 1))
    return cb


def run_steps(step, plate, spare, count):
    """Return whichever of the two arrays holds the last step."""
    step.run([{"new": spare, "old": plate}, {"new": plate, "old": spare}], repeat=count)
    return spare if count % 2 else plate


def numpy_steps(plate, count):
    middle = plate[1:-1, 1:-1]
    for _ in range(count):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        middle += RATE * (around - 4 * middle)
    return plate


def rough_plate(size):
    """Return random temperatures, with one edge held hot."""
    plate = np.random.default_rng(0).uniform(10, 30, (size, size)).astype(np.float32)
    plate[0] = 100
    return plate


def main(size=512, count=1001):
    plate = rough_plate(size)
    step = record_step(plate.shape)
    start = time.perf_counter()
    result = run_steps(step, hal.clone(plate), hal.clone(plate), count)
    middle = time.perf_counter()
    expected = numpy_steps(plate, count)
    end = time.perf_counter()
    assert np.array_equal(result, expected)
    print(f"{count} steps of a {size} x {size} plate, equal to NumPy's bit for bit")
    print(f"hal {1000 * (middle - start):.1f} ms, NumPy {1000 * (end - middle):.1f} ms")


if __name__ == "__main__":
    main()
