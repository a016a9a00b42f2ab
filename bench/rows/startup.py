"""What `import hal` adds to a program that already imports NumPy."""

import statistics
import subprocess
import sys

from harness import Figure, Row

SCRIPT = """
import os, time, numpy
threads = len(os.listdir("/proc/self/task"))
start = time.perf_counter()
import hal
print(time.perf_counter() - start, len(os.listdir("/proc/self/task")) - threads)
"""


@Row("`import hal` after `import numpy`", limit=0.02).side("hal")
def _():
    command = sys.executable, "-P", "-c", SCRIPT
    runs = [subprocess.check_output(command, text=True).split() for _ in range(7)]
    yield Figure(statistics.median(float(seconds) for seconds, _ in runs))
    assert {new_threads for _, new_threads in runs} == {"0"}
