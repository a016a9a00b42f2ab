"""Compiled kernels: saxpy alone and in chains, and the heat equation of examples/."""

import runpy
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import KiB, MiB, Row
from operands import blank
from peers import JaxCall, run_once, start_jax, start_warp, torch_compiled, warp_array

import hal

A = np.float32(0.5)
FUSED = 8  # steps that the function fused by hand makes in one pass over the arrays
UNFUSED = ("numba serial", "numba prange", "numexpr", "numpy", "torch")

tiny = Row(
    "Replay {steps:,} dependent saxpy kernels of {count:,} floats",
    target=2,
    against=("warp",),
    cases=[{"count": 1024, "steps": 1000}],
)
single = Row(
    "One saxpy, {count:,} floats",
    target=1,
    against=("numba",),
    cases=[{"count": KiB << 2 * power, "steps": 1} for power in range(8)],
)
chain = Row(
    "{steps} saxpy kernels over 256 MiB operands",
    target=4,
    against=UNFUSED,
    cases=[{"count": 64 * MiB, "steps": 8}],
)
heat = Row(
    "Heat equation, {steps} steps of {size} x {size}",
    cases=[
        {"size": 64, "steps": 1000},
        {"size": 500, "steps": 100},
        {"size": 4000, "steps": 10},
    ],
)


def saxpy_side(name, *rows):
    """Add a side from a function of (y, x, steps) that returns what does `y += A * x` so often."""

    def add(prepare):
        def measure(count, steps):
            y, x = (blank(4 * count).view(np.float32) for _ in range(2))
            x[...] = np.arange(count, dtype=np.int32) % 64
            run = prepare(y, x, steps)
            yield run
            y[...] = 1
            run_once(run)
            assert np.array_equal(y, 1 + steps * A * x)

        for row in rows:
            row.side(name)(measure)

    return add


@hal.elementwise
def saxpy(y, x, a):
    return y + a * x


@hal.kernel
def saxpy_kernel(i, y: hal.InOut[np.float32], x: hal.In[np.float32], a: np.float32):
    y[i] += a * x[i]


@saxpy_side("hal `cb.apply`", tiny, single, chain)
def _(y, x, steps):
    with hal.device().command_buffer() as cb:
        for _ in range(steps):
            cb.apply(saxpy, y, x, A, out=y)
    return cb.run


@saxpy_side("hal `cb.dispatch`", tiny, single)
def _(y, x, steps):
    with hal.device().command_buffer() as cb:
        for _ in range(steps):
            cb.dispatch(saxpy_kernel, len(y), y, x, A)
    return cb.run


@saxpy_side("hal `hal.apply`", single)
def _(y, x, steps):
    return partial(hal.apply, saxpy, y, x, A, out=y)


@saxpy_side("hal `hal.dispatch`", single)
def _(y, x, steps):
    return partial(hal.dispatch, saxpy_kernel, len(y), y, x, A)


def repeated(function, steps, *arguments):
    def run():
        for _ in range(steps):
            function(*arguments)

    return partial(function, *arguments) if steps == 1 else run


@cache
def numba_saxpy(parallel):
    import numba

    @numba.njit(parallel=parallel)
    def function(y, x, a):
        for i in numba.prange(len(y)):
            y[i] += a * x[i]

    return function


@saxpy_side("numba serial", tiny, single, chain)
def _(y, x, steps):
    return repeated(numba_saxpy(False), steps, y, x, A)


@saxpy_side("numba prange", single, chain)
def _(y, x, steps):
    return repeated(numba_saxpy(True), steps, y, x, A)


@saxpy_side("numba fused by hand", tiny, chain)
def _(y, x, steps):
    import numba

    @numba.njit(parallel=len(y) >= MiB)
    def passes(y, x, a):
        for _ in range(steps // FUSED):
            for i in numba.prange(len(y)):
                value = y[i]
                for _ in range(FUSED):
                    value += a * x[i]
                y[i] = value

    return partial(passes, y, x, A)


@saxpy_side("jax", tiny, single, chain)
def _(y, x, steps):
    def passes(y, x, a):
        return [start_jax().lax.fori_loop(0, steps, lambda _, y: y + a * x, y, unroll=25)]

    return JaxCall(passes, [y], [x, A])


@saxpy_side("torch.compile", tiny, chain)
def _(y, x, steps):
    unrolled, a = min(steps, 50), float(A)  # it has no loop, and a much longer graph runs slower

    def passes(y, x):
        value = y
        for _ in range(unrolled):
            value = value + a * x
        y.copy_(value)

    return repeated(torch_compiled(passes, y, x), steps // unrolled)


@saxpy_side("numpy", chain)
def _(y, x, steps):
    product = np.empty_like(x)
    return repeated(lambda: np.add(y, np.multiply(x, A, out=product), out=y), steps)


@saxpy_side("numexpr", chain)
def _(y, x, steps):
    import numexpr

    compiled = numexpr.NumExpr("y + a * x", [(name, float) for name in "yxa"])
    return repeated(partial(compiled, out=y, ex_uses_vml=False), steps, y, x, A)


@saxpy_side("torch", tiny, single, chain)
def _(y, x, steps):
    import torch

    add = partial(torch.from_numpy(y).add_, alpha=float(A))
    return repeated(add, steps, torch.from_numpy(x))


@saxpy_side("warp graph", tiny)
def _(y, x, steps):
    warp = start_warp()

    @warp.kernel
    def warp_saxpy(y: warp.array(dtype=float), x: warp.array(dtype=float), a: float):
        i = warp.tid()
        y[i] = y[i] + a * x[i]

    arguments = [warp_array(y), warp_array(x), float(A)]
    warp.load_module(warp_saxpy.module)
    with warp.ScopedCapture() as capture:
        for _ in range(steps):
            warp.launch(warp_saxpy, len(y), arguments)
    return lambda keep=arguments: warp.capture_launch(capture.graph)


EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples" / "heat_equation.py")
RATE = EXAMPLE["RATE"]


def heat_side(name):
    """Add a side from a function of (plate, spare, steps); the even last step lands in `plate`."""

    def add(prepare):
        @heat.side(name)
        def _(size, steps):
            start = EXAMPLE["rough_plate"](size)
            plate, spare = (
                blank(start.nbytes).view(np.float32).reshape(size, -1) for _ in range(2)
            )
            plate[...] = spare[...] = start
            run = prepare(plate, spare, steps)
            yield run
            plate[...] = start
            run_once(run)
            assert np.allclose(plate, EXAMPLE["numpy_steps"](start, steps), rtol=1e-4)

    return add


def swapping(step, plate, spare, steps):
    def run():
        for _ in range(steps // 2):
            step(spare, plate)
            step(plate, spare)

    return run


@heat_side("hal")
def _(plate, spare, steps):
    step = EXAMPLE["record_step"](plate.shape)
    return partial(EXAMPLE["run_steps"], step, plate, spare, steps)


def numba_heat(parallel, plate, spare, steps):
    import numba

    @numba.njit(parallel=parallel)
    def step(new, old):
        for i in numba.prange(old.shape[0] - 2):
            for j in range(old.shape[1] - 2):  # from 0, so that no index can be negative
                around = old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j] + old[i + 1, j + 2]
                middle = old[i + 1, j + 1]
                new[i + 1, j + 1] = middle + RATE * (around - np.float32(4) * middle)

    return swapping(step, plate, spare, steps)


heat_side("numba serial")(partial(numba_heat, False))
heat_side("numba prange")(partial(numba_heat, True))


def array_heat(library, convert, plate, spare, steps):
    around, middle = (convert(np.empty_like(plate[1:-1, 1:-1])) for _ in range(2))

    def step(new, old):
        library.add(old[:-2, 1:-1], old[2:, 1:-1], out=around)
        library.add(around, old[1:-1, :-2], out=around)
        library.add(around, old[1:-1, 2:], out=around)
        library.multiply(around, float(RATE), out=around)
        if library is np:
            np.multiply(old[1:-1, 1:-1], 1 - 4 * RATE, out=middle)
            np.add(around, middle, out=new[1:-1, 1:-1])
        else:
            library.add(around, old[1:-1, 1:-1], alpha=1 - 4 * RATE, out=new[1:-1, 1:-1])

    return swapping(step, convert(plate), convert(spare), steps)


def next_interior(old):
    around = old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]
    return old[1:-1, 1:-1] + float(RATE) * (around - 4 * old[1:-1, 1:-1])


@heat_side("jax")
def _(plate, spare, steps):
    def two_steps(_, plates):
        plate, spare = plates
        spare = spare.at[1:-1, 1:-1].set(next_interior(plate))
        return [plate.at[1:-1, 1:-1].set(next_interior(spare)), spare]

    def run(*plates):
        return start_jax().lax.fori_loop(0, steps // 2, two_steps, list(plates))

    return JaxCall(run, [plate, spare], [])


@heat_side("torch.compile")
def _(plate, spare, steps):
    def step(interior, old):
        interior.copy_(next_interior(old))

    there = torch_compiled(step, spare[1:-1, 1:-1], plate)
    back = torch_compiled(step, plate[1:-1, 1:-1], spare)
    return repeated(lambda: (there(), back()), steps // 2)


heat_side("numpy")(partial(array_heat, np, np.asarray))


@heat_side("torch")
def _(plate, spare, steps):
    import torch

    return array_heat(torch, torch.from_numpy, plate, spare, steps)
