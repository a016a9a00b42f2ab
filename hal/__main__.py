"""`python -m hal` describes this machine as hal sees it; `python -m hal bench` times hal on it."""

import argparse
import platform
from pathlib import Path

import numpy as np

from hal.comparison import compare_with_numpy
from hal.discovery import device, devices
from hal.host.device import get_num_threads
from hal.runtime.machine import cache_sizes, vector_path, vector_paths


def describe_machine() -> None:
    caches = ", ".join(f"L{level} {size >> 10:,} KiB" for level, size in cache_sizes().items())
    print(f"Package      {Path(__file__).parent}")
    print(f"Python       {platform.python_version()}, NumPy {np.__version__}")
    print(f"Threads      {get_num_threads()}")
    print(f"Caches       {caches or 'not reported'}")
    print(f"Vector path  {vector_path()} (of {', '.join(vector_paths())})")
    for name in devices():
        print(f"Device       {name}: {device(name)!r}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hal", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["bench"])
    if parser.parse_args().command == "bench":
        compare_with_numpy()
    else:
        describe_machine()


if __name__ == "__main__":
    main()
