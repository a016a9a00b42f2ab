"""Ufuncs on layouts and scalars that NumPy has a trick for."""

from functools import partial

import numpy as np
from harness import Row

import hal

VIEWS = {
    "reversed": lambda a: a[::-1, ::-1],
    "with mirrored rows": lambda a: a[:, ::-1],
    "as a channel of an image": lambda a: np.stack([a] * 4, axis=-1)[:, 1:-1, 0],
}
layouts = Row(
    "`{name}` of {side} x {side} floats, all operands {view}",
    target=1,
    cases=[
        {"name": name, "side": side, "view": view}
        for name in ("add", "exp")
        for side in (64, 1024)
        for view in VIEWS
    ],
)


def in_a_layout(statement, name, side, view):
    ufunc, apply = getattr(np, name), hal.apply
    *inputs, out = map(
        VIEWS[view], np.random.default_rng(0).random((ufunc.nin + 1, side, side), "f")
    )
    yield statement
    assert np.allclose(out, ufunc(*inputs))


layouts.side("hal")(partial(in_a_layout, "apply(ufunc, *inputs, out=out)"))
layouts.side("numpy")(partial(in_a_layout, "ufunc(*inputs, out=out)"))

out_of_range = Row(
    "`{dtype} == {number}`, {count:,} items",
    target=1,
    cases=[
        {"dtype": dtype, "number": number, "count": count}
        for dtype, number in (("uint8", 1000), ("uint64", -1))
        for count in (64, 1 << 20)
    ],
)


def compare(statement, dtype, number, count):
    equal, apply, x = np.equal, hal.apply, np.ones(count, dtype)
    result = yield statement
    assert result.shape == x.shape and not result.any()


out_of_range.side("hal")(partial(compare, "apply(equal, x, number)"))
out_of_range.side("numpy")(partial(compare, "equal(x, number)"))

column = Row("`maximum` of 1024 x 1024 int16 and a column", target=1)


def with_a_column(statement):
    maximum, apply = np.maximum, hal.apply
    x, out = np.random.default_rng(0).integers(0, 999, (2, 1024, 1024), np.int16)
    floors = x[:, :1].copy()
    yield statement
    assert np.array_equal(out, maximum(x, floors))


column.side("hal")(partial(with_a_column, "apply(maximum, x, floors, out=out)"))
column.side("numpy")(partial(with_a_column, "maximum(x, floors, out=out)"))
