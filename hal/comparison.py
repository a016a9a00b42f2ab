"""Time hal against the NumPy lines that it replaces, for `python -m hal bench`."""

from collections.abc import Callable
from timeit import Timer
from typing import Any

import numpy as np

from hal.arrays import clone, full
from hal.discovery import device
from hal.host.device import get_num_threads
from hal.immediate import copy, copy_blocks, fill

ROWS, COLUMNS = 4096, 4096  # of float32: 64 MiB

# Each statement leaves its result in `out`, `small` or `new`.
WORK = [
    ("Copy 64 B", "small[...] = row", "copy(small, row)"),
    ("Fill 64 MiB", "out.fill(1.5)", "fill(out, 1.5)"),
    ("Copy 64 MiB", "out[...] = x", "copy(out, x)"),
    ("Allocate and fill 64 MiB", "new = np.full(x.shape, 2, 'f')", "new = full(x.shape, 2, 'f')"),
    ("Allocate and copy 64 MiB", "new = x.copy()", "new = clone(x)"),
    ("Transpose 64 MiB", "out[...] = x.T", "copy(out, x.T)"),
    # Only with mode="clip" does np.take write straight into `out`.
    ("Gather 4,096 rows", "x.take(order, 0, out, 'clip')", "copy_blocks(out, x, None, order)"),
    ("Four ufuncs over 64 MiB", "chain(at_once, x, out)", "recorded.run()"),
]


def chain(apply: Callable[..., object], x: Any, out: Any) -> None:
    apply(np.subtract, x, 0.5, out=out)
    apply(np.multiply, out, 3.0, out=out)
    apply(np.absolute, out, out=out)
    apply(np.sqrt, out, out=out)


def at_once(ufunc: np.ufunc, *inputs: Any, out: Any) -> None:
    ufunc(*inputs, out=out)


def make_variables() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x = rng.random((ROWS, COLUMNS), np.float32)
    out = np.empty_like(x)
    with device().command_buffer() as recorded:
        chain(recorded.apply, x, out)
    arrays = {"x": x, "out": out, "row": x[0, :16], "small": np.empty(16, np.float32)}
    functions = {f.__name__: f for f in (clone, copy, copy_blocks, fill, full, chain, at_once)}
    return {"np": np, "order": rng.permutation(ROWS), "recorded": recorded, **arrays, **functions}


def measure(statement: str, variables: dict[str, Any]) -> tuple[float, list[Any]]:
    """Return the median time of `statement`, and what it computed."""
    variables["out"].fill(0)
    variables["small"].fill(0)
    variables["new"] = None
    timer = Timer(statement, "global new", globals=variables)
    calls = 1
    while timer.timeit(calls) < 0.002:
        calls *= 4
    seconds = float(np.median(timer.repeat(5, calls))) / calls
    return seconds, [np.copy(variables[name]) for name in ("out", "small", "new")]


def show(seconds: float) -> str:
    return f"{seconds * 1e9:7.0f} ns" if seconds < 1e-5 else f"{seconds * 1e3:7.2f} ms"


def compare_with_numpy() -> None:
    """Print the time of each piece of work with NumPy and with hal, once their results agree."""
    variables = make_variables()
    print(f"{f'Work (threads: {get_num_threads()})':<26}{'NumPy':>10}{'hal':>12}{'Ratio':>8}")
    for title, *statements in WORK:
        (theirs, expected), (ours, result) = (measure(line, variables) for line in statements)
        if not all(map(np.array_equal, expected, result)):
            raise SystemExit(f"{title}: hal's result differs from NumPy's")
        print(f"{title:<26}{show(theirs)}  {show(ours)}{theirs / ours:7.1f}x", flush=True)
