"""Every loop of NumPy, SciPy and ml_dtypes, in each kind of layout, against a call on flat copies.

The flat call is the reference because NumPy's own is wrong in some of these layouts.
"""

import numpy as np
import pytest

import hal

pytestmark = pytest.mark.usefixtures("low_share_cost")

# Each makes a view of shape (rows, columns) from a function that makes arrays.
LAYOUTS = {
    "flat": lambda new, r, c: new(r, c),
    "sliced": lambda new, r, c: new(r, c + 2)[:, 1:-1],
    "transposed": lambda new, r, c: new(c, r + 1)[:, 1:].T,
    "channel of 4": lambda new, r, c: new(r, c + 2, 4)[:, 1:-1, 0],
    "channel of 8": lambda new, r, c: new(r, c + 1, 8)[:, 1:, 3],
    "every 4th": lambda new, r, c: new(r, c, 4)[..., 1],
    "every 8th": lambda new, r, c: new(r, c, 8)[..., 1],
    "reversed": lambda new, r, c: new(r, c)[::-1, ::-1],
    "mirrored": lambda new, r, c: new(r, c)[:, ::-1],
}
# The layout of the inputs, and that of the outputs.
CASES = [
    *((name, name) for name in LAYOUTS),
    *((name, "in place") for name in ("sliced", "channel of 4", "channel of 8", "reversed")),
    ("sliced", "new"),
    ("transposed", "flat"),
    ("flat", "mirrored"),
    ("reversed", "every 4th"),
    ("sliced", "cast"),
    ("cast", "channel of 4"),
    ("row", "sliced"),
    ("column", "flat"),
    ("sliced", "chain"),
    ("channel of 4", "chain"),
]
FEW_CASES = [
    ("sliced", "new"),
    ("sliced", "in place"),
    ("transposed", "channel of 4"),
    ("mirrored", "cast"),
    ("cast", "sliced"),
    ("row", "flat"),
    ("column", "flat"),
    ("sliced", "chain"),
]
NARROWER = {"d": "f", "D": "F", "l": "i", "f": "e", "i": "h", "h": "b"}
OTHER = {"d": "f", "f": "d", "D": "F", "F": "D", "?": "h", "l": "i", "i": "l"}


def ufuncs_of(*modules):
    found = {f for module in modules for f in vars(module).values() if isinstance(f, np.ufunc)}
    return sorted((f for f in found if f.signature is None), key=lambda f: f.__name__)


def placed(layout, shape, dtype, values=0):
    """Return a view that holds `values`, in memory that is otherwise all zeros."""
    view = LAYOUTS[layout](lambda *sizes: np.zeros(sizes, dtype), *shape)
    view[...] = values
    return view


def assert_same(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case
    if actual.tobytes() == expected.tobytes():
        return
    assert actual.dtype.kind in "fc", case
    # NumPy's scalar and vector code may differ in the last bits.
    limits = np.finfo(actual.dtype)
    assert np.allclose(actual, expected, 8 * limits.eps, limits.tiny, equal_nan=True), case


def arrange(values, layout):
    """Return inputs in a layout, and whether they still hold `values`."""
    shape = values[0].shape
    if layout == "row":
        return [*values[:-1], np.broadcast_to(values[-1][0], shape)], False
    if layout == "column":
        return [*values[:-1], np.broadcast_to(values[-1][:, :1], shape)], False
    if layout == "cast":
        first = values[0].dtype
        other = NARROWER.get(first.char, first) if values[1:] else first
        other = np.dtype(other).newbyteorder() if first.kind != "V" else first
        return [placed("sliced", shape, other, values[0]), *values[1:]], False
    return [placed(layout, shape, each.dtype, each) for each in values], True


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_loop(ufunc, values, cases):
    shape = values[0].shape
    plain = as_tuple(ufunc(*values))
    for in_layout, out_layout in cases:
        case = ufunc.__name__, [each.dtype for each in values], in_layout, out_layout
        inputs, are_plain = arrange(values, in_layout)
        expected = plain
        if not are_plain:
            expected = as_tuple(ufunc(*(np.broadcast_to(x, shape).copy() for x in inputs)))
        if out_layout == "cast":
            expected = [each.astype(OTHER.get(each.dtype.char, each.dtype)) for each in expected]
        layout = out_layout if out_layout in LAYOUTS else in_layout
        outs = [placed(layout, shape, each.dtype) for each in expected]
        if out_layout == "in place" and inputs[0].dtype == outs[0].dtype:
            outs[0] = inputs[0]
        if out_layout == "new":
            outs = as_tuple(hal.apply(ufunc, *inputs))
        elif out_layout == "chain":
            first = placed(in_layout, shape, inputs[0].dtype)
            with hal.device().command_buffer() as cb:
                cb.copy(first, inputs[0])
                cb.apply(ufunc, first, *inputs[1:], out=tuple(outs))
            cb.run()
        else:
            hal.apply(ufunc, *inputs, out=tuple(outs))
        for out, wanted in zip(outs, expected, strict=True):
            assert_same(out, wanted, case)
            if out_layout != "new" and out.base is not None:
                out[...] = np.zeros((), out.dtype)
                assert not out.base.view(np.uint8).any() or out.dtype.char in "gG", case


def sample(random, dtype, shape):
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind in "iumM":
        return random.integers(0, 9, shape).astype(f"{dtype}[s]" if dtype.kind in "mM" else dtype)
    values = random.normal(0, 3, shape)
    values.flat[::5] = random.choice([0, 0.5, np.inf, -np.inf, np.nan], values.flat[::5].size)
    return (values + 1j if dtype.kind == "c" else values).astype(dtype)


def input_codes(ufunc):
    return sorted({types.partition("->")[0] for types in ufunc.types if "O" not in types})


@pytest.fixture(autouse=True)
def no_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("ufunc", ufuncs_of(np), ids=lambda ufunc: ufunc.__name__)
def test_numpy(ufunc):
    random = np.random.default_rng(0)
    for codes in input_codes(ufunc):
        # Short rows are gathered into buffers, the fewest items without a plan. Long ones are given
        # in place, and span tiles.
        for shape in [(9, 37), (3, 2200), (5, 7)][: 3 if codes[0] in "fdi?" else 1]:
            check_loop(ufunc, [sample(random, np.dtype(code), shape) for code in codes], CASES)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("part", range(4))
def test_scipy(part):
    special = pytest.importorskip("scipy.special")
    random = np.random.default_rng(1)
    ufuncs = ufuncs_of(special)
    assert len(ufuncs) > 200
    for ufunc in ufuncs[part::4]:
        for codes in input_codes(ufunc):
            if ufunc.__name__.startswith(("obl_", "pro_")) and "f" in codes:
                continue  # SciPy 1.17's own call never returns
            shape = 4, 80  # such rows are given in place; the items are split, and span tiles
            values = [random.choice([0.25, 0.5, 1, 2], shape).astype(code) for code in codes]
            check_loop(ufunc, values, FEW_CASES)


@pytest.mark.parametrize("name", ["erf", "xlogy", "fresnel", "boxcox", "entr"])
@pytest.mark.parametrize("shape", [(900, 7), (30, 200), (3, 5000)], ids=str)
def test_scipy_in_tiles(name, shape):
    ufunc = getattr(pytest.importorskip("scipy.special"), name)
    check_loop(ufunc, list(np.random.default_rng(2).uniform(0, 3, (ufunc.nin, *shape))), CASES)


def test_ml_dtypes():
    bfloat16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    random = np.random.default_rng(3)
    checked = 0
    for ufunc in ufuncs_of(np):
        try:
            dtypes = ufunc.resolve_dtypes((bfloat16,) * ufunc.nin + (None,) * ufunc.nout)
        except TypeError:
            continue
        if dtypes[: ufunc.nin] == (bfloat16,) * ufunc.nin:
            values = random.uniform(0.1, 0.9, (ufunc.nin, 4, 300)).astype(bfloat16)
            check_loop(ufunc, list(values), [case for case in CASES if "cast" not in case])
            checked += 1
    assert checked > 50


@pytest.mark.parametrize("layout", ["every 4th", "channel of 4", "reversed"])
def test_a_strided_binding_gets_the_same_care(layout):
    values = np.random.default_rng(4).normal(size=(30, 200)).astype(np.float32)
    x, signs = placed(layout, values.shape, "f4", values), placed(layout, values.shape, bool)
    with hal.device().command_buffer() as cb:
        slot = cb.slot("x", x.shape, x.dtype)
        cb.apply(np.negative, slot, out=slot)
        cb.apply(np.signbit, slot, out=cb.slot("signs", x.shape, bool))
    cb.run({"x": x, "signs": signs})
    assert np.array_equal(x, -values) and np.array_equal(signs, values > 0)


def test_a_column_of_halves_is_no_square_root():
    bases, halves = np.full((50, 300), -np.inf), np.full((50, 1), 0.5)
    assert (hal.apply(np.power, bases, halves) == np.inf).all()


def test_reversed_operands_are_walked_forwards():
    """So they share a chain with commands that run forwards."""
    x, y, z = np.arange(6000.0).reshape(3, 40, 50)
    expected = -np.square(x)
    with hal.device().command_buffer() as cb:
        slot = cb.slot("y", y.shape, y.dtype)
        cb.apply(np.square, x[::-1, ::-1], out=y[::-1, ::-1])
        cb.apply(np.negative, y[:, ::-1], out=z[:, ::-1])
        cb.apply(np.add, slot[::-1], z[::-1], out=slot[::-1])
    total = np.ones_like(y)
    cb.run(bindings={"y": total})
    np.testing.assert_array_equal(z, expected)
    np.testing.assert_array_equal(total, expected + 1)
    assert "chain" in cb.to_dot()
