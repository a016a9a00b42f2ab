"""Work runs under the floating-point mode of the thread that called or queued it."""

import ctypes
import ctypes.util
import platform
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import hal

SIZE = 1 << 20
UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}


@contextmanager
def flushing():
    torch = pytest.importorskip("torch")
    assert torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def rounding_upward():
    set_rounding = ctypes.CDLL(ctypes.util.find_library("m")).fesetround
    assert set_rounding(UPWARD[platform.machine()]) == 0
    try:
        yield
    finally:
        set_rounding(0)


@pytest.fixture(
    params=[(flushing, 1e-40, "f"), (rounding_upward, 1, "d"), (rounding_upward, 1, "g")],
    ids=["denormals", "rounding", "rounding of long doubles"],
)
def case(request):
    """A mode, an array, and its seventh with and without the mode."""
    mode, value, dtype = request.param
    x = np.full(SIZE, value, dtype)
    x += np.arange(SIZE, dtype=dtype) * x
    with mode():
        changed = x / 7
    assert not np.array_equal(changed, x / 7)
    return mode, x, changed, x / 7


def test_threads_take_the_mode_of_each_call(case):
    mode, x, changed, usual = case
    with hal.HostDevice(workers=4) as device:
        with device.command_buffer() as cb:
            cb.apply(np.divide, x, 7, out=(out := np.empty_like(x)))
        for _ in range(3):
            with mode():  # the threads start under it
                cb.run()
                now = hal.apply(np.divide, x, 7)
            assert np.array_equal(out, changed) and np.array_equal(now, changed)
            cb.run()
            assert np.array_equal(out, usual) and np.array_equal(hal.apply(np.divide, x, 7), usual)


@pytest.mark.parametrize("size", [1000, SIZE])
def test_queued_work_takes_the_mode_of_whoever_queued_it(case, size):
    mode, x, changed, usual = case
    queue, gate, x = hal.device().queue(), hal.device().user_event(), x[:size]

    def enqueue():
        results, called = [], threading.Event()
        applied = queue.apply(np.divide, x, 7, wait=[gate])
        event = queue.call(np.divide, x, 7)
        event.add_done_callback(lambda event: (results.append(x / 7), called.set()))
        return lambda: (applied.result(), event.result(), called.wait(30) and results[0])

    with mode():
        with_mode = enqueue()
    without = enqueue()
    gate.complete()
    for get_results, expected in (with_mode, changed), (without, usual):
        assert all(np.array_equal(result, expected[:size]) for result in get_results())
    assert np.array_equal(x / 7, usual[:size])  # although this thread may have helped
