"""Slots that are bound to arrays in other layouts, and submissions of many recordings."""

import time

import numpy as np
from harness import Figure, Row

import hal

LAYOUTS = {
    "Fortran arrays": ("F", "F"),
    "Fortran inputs and a C output": ("F", "C"),
    "interiors of larger arrays": ("interior", "interior"),
}
laid_out = Row(
    "`out = a * b + a` of {rows}×{rows} float32, slots bound to {layout}",
    target=1,
    cases=[{"rows": rows, "layout": layout} for layout in LAYOUTS for rows in (30, 300, 2500)],
)
strided = Row(
    "Run with {count:,} strided bindings, for each",
    cases=[{"count": count} for count in (100, 1000, 10_000)],
)
one_shots = Row(
    "Submit {count:,} ONE_SHOT recordings together, for each",
    cases=[{"count": count} for count in (1000, 10_000, 100_000)],
)


def make_operands(rows, layout):
    def make(order):
        values = np.random.default_rng(0).random((rows + 2, rows + 2), np.float32)
        return values[1:-1, 1:-1] if order == "interior" else values[1:-1, 1:-1].copy(order)

    inputs, output = LAYOUTS[layout]
    return make(inputs), make(inputs), make(output)


@laid_out.side("hal")
def _(rows, layout):
    a, b, out = make_operands(rows, layout)
    with hal.device().command_buffer() as cb:
        x, y, z = (cb.slot(name, a.shape, a.dtype) for name in "xyz")
        cb.apply(np.add, cb.apply(np.multiply, x, y), x, out=z)
    bindings = {"x": a, "y": b, "z": out}
    yield "cb.run(bindings)"
    assert np.array_equal(out, a * b + a)


@laid_out.side("numpy")
def _(rows, layout):
    a, b, out = make_operands(rows, layout)
    product = np.empty_like(a)
    yield "np.add(np.multiply(a, b, out=product), a, out=out)"
    assert np.array_equal(out, a * b + a)


@strided.side("hal")
def _(count):
    table = np.zeros((count, 16))
    bindings = {f"x{row}": table[row, ::2] for row in range(count)}
    with hal.device().command_buffer() as cb:
        for name in bindings:
            cb.fill(cb.slot(name, 8, table.dtype), 1)
    times = []
    for _ in range(9):
        start = time.perf_counter()
        cb.run(bindings)
        times.append(time.perf_counter() - start)
    yield Figure(float(np.median(times)) / count)
    assert table[:, ::2].all() and not table[:, 1::2].any()


@one_shots.side("hal")
def _(count):
    device, times = hal.device(), []
    for _ in range(3):
        x = np.zeros((count, 1))
        recordings = [device.command_buffer(hal.CommandBufferMode.ONE_SHOT) for _ in x]
        for cb, row in zip(recordings, x, strict=True):
            with cb:
                cb.fill(row, 1)
        start = time.perf_counter()
        device.queue().submit(*recordings).wait()
        times.append(time.perf_counter() - start)
    yield Figure(float(np.median(times)) / count)
    assert x.all()
