"""Scripts that test what a whole process does."""

import textwrap

import pytest

PRELUDE = """
import gc, os, signal, sys, threading, time, warnings
import numpy as np
import hal

warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
device = hal.device()
src = np.arange(8 << 20, dtype=np.uint32)
dst = np.zeros_like(src)

def threads_named(name):
    found = 0
    for task in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{task}/comm") as file:
                found += file.read().strip() == name
        except OSError:  # it has ended
            pass
    return found

def has_workers(most):
    for _ in range(10_000):  # until a thread runs, it has the name of the one that started it
        if 1 <= threads_named("hal-worker") <= most:
            return True
        time.sleep(0.001)
    return False
"""


@pytest.fixture
def run(run_script):
    """Like run_script, with `device`, `src` and `dst` defined, and four threads by default."""

    def run_with_prelude(*parts, threads=4, **options):
        source = PRELUDE + "".join(textwrap.dedent(part) for part in parts)
        env = {"HAL_NUM_THREADS": str(threads), **options.pop("env", {})}
        return run_script(source, env=env, **options)

    return run_with_prelude
