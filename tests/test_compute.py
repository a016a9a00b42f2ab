"""hal.apply: layouts, outputs, overlap and errors."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import hal


def scattered(random, shape, dtype):
    """Return an array of any order, steps and alignment, and the bytes that it lies among."""
    dtype = np.dtype(dtype)
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 1, 2, -1], len(shape))
    outer = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    shift = random.choice([0, 0, 1])
    memory = np.zeros(int(np.prod(outer)) * dtype.itemsize + shift, np.uint8)
    whole = memory[shift:].view(dtype).reshape(outer)
    whole[...] = random.integers(0, 100, outer)
    view = whole[(*[slice(None, None, step) for step in steps], ...)]
    return view.transpose(np.argsort(order)), memory


@given(
    arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=9),
    st.sampled_from([(), (70,), (1500,)]),
    st.lists(st.sampled_from(["i1", "u2", ">i4", "i8", "f2", "f4", ">f8"]), min_size=2, max_size=2),
    st.sampled_from(["f4", "f8", ">f8", "c16"]),
    st.integers(0, 2**32),
)
def test_any_layout_gives_numpys_result(low_share_cost, shapes, rows, dtypes, out_dtype, seed):
    random = np.random.default_rng(seed)
    first, second = (
        scattered(random, shape + rows, dtype)[0]
        for shape, dtype in zip(shapes.input_shapes, dtypes, strict=True)
    )
    np.testing.assert_array_equal(
        hal.apply(np.subtract, first, second), first - second, strict=True
    )
    shape = shapes.result_shape + rows
    out, memory = scattered(np.random.default_rng(seed), shape, out_dtype)
    wanted, wanted_memory = scattered(np.random.default_rng(seed), shape, out_dtype)
    assert hal.apply(np.subtract, first, second, out=out) is out
    np.subtract(first, second, out=wanted)
    np.testing.assert_array_equal(memory, wanted_memory)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[1:], a[:-1], a[1:]),
        lambda a: (a[:-2], a[2:], a[1:-1]),
        lambda a: (a, a[::-1], a),
        lambda a: (a, a.T, a),
        lambda a: (a, a[0], a),
        lambda a: (a, a[:, :1], a),
        lambda a: (a, a[3, 3, ...], a),
        lambda a: (a[:, ::2], a[:, 1::2], a[:, ::2]),
        lambda a: (a.view("i4")[:, :100], a, a),
    ],
)
def test_overlap_reads_the_inputs_first(views, low_share_cost):
    actual = np.arange(10_000).reshape(100, 100)
    expected = actual.copy()
    first, second, out = views(expected)
    out[...] = first + second
    first, second, out = views(actual)
    hal.apply(np.add, first, second, out=out)
    np.testing.assert_array_equal(actual, expected)


def test_a_new_output_follows_the_order_of_the_inputs():
    fortran = np.asfortranarray(np.arange(24.0).reshape(2, 3, 4))
    for other in (1.0, fortran, fortran[0], np.ascontiguousarray(fortran)):
        assert hal.apply(np.add, fortran, other).strides == np.add(fortran, other).strides


def test_several_outputs():
    x = np.linspace(-5, 5, 1000)
    pairs = np.empty((1000, 2))
    hal.apply(np.modf, x, out=(pairs[:, 0], pairs[:, 1]))
    np.testing.assert_array_equal(pairs.T, np.modf(x))
    given = np.empty(1000)
    fraction, whole = hal.apply(np.modf, x, out=(None, given))
    assert whole is given
    np.testing.assert_array_equal(fraction + whole, x)
    with pytest.raises(hal.InvalidArgumentError, match="overlap"):
        hal.apply(np.modf, x[1:], out=(given[1:], given[:-1]))
    with pytest.raises(TypeError, match="tuple of 2"):
        hal.apply(np.modf, x, out=given)


def test_other_kinds_of_operand():
    buffer = hal.device().allocator.allocate(12)
    hal.apply(np.add, [1, 2, 3], range(3), out=buffer.view(np.int32))
    assert buffer.asarray(np.int32).tolist() == [1, 3, 5]
    assert hal.apply(np.negative, memoryview(buffer.asarray(np.int32))).tolist() == [-1, -3, -5]
    with pytest.raises(TypeError, match="no dtype"):
        hal.apply(np.negative, buffer)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0).reshape(2, 3)
    out = torch.empty(3, 2)
    assert hal.apply(np.multiply, x.T, 2, out=out) is out
    assert torch.equal(out, x.T * 2)


@pytest.mark.parametrize(
    ("inputs", "out", "error", "words"),
    [
        ((np.ones(3), np.ones(4)), None, hal.InvalidArgumentError, r"\(3,\), \(4,\)"),
        ((np.ones(3), 1), np.zeros(1), hal.InvalidArgumentError, r"out of shape \(1,\)"),
        ((np.ones((1, 3)), 1), np.zeros(3), hal.InvalidArgumentError, "out of shape"),
        ((np.ones(3), 1), np.zeros(3, int), TypeError, "same_kind"),
        ((np.ones(3), 1), np.broadcast_to(0.0, 3), hal.PermissionDeniedError, "read-only"),
        ((np.ones(3, "u1"), 256), np.zeros(3), OverflowError, "256"),
        ((np.ones(3), None), np.zeros(3), TypeError, "NoneType"),
        ((np.ma.ones(3), 1), np.zeros(3), (TypeError, ValueError), "mask"),
        ((1,) * 100, None, TypeError, "at most 63"),
        (
            (np.broadcast_to(np.int8(1), (2**40, 1)), np.broadcast_to(np.int8(1), 2**40)),
            None,
            hal.InvalidArgumentError,
            "items",
        ),
    ],
)
def test_bad_calls_change_nothing(inputs, out, error, words):
    with pytest.raises(error, match=words):
        hal.apply(np.add, *inputs, out=out)
    assert out is None or not out.any()


@pytest.mark.parametrize("count", [1, 200_000])
@pytest.mark.parametrize("place", [0, -1])
def test_an_exception_inside_a_loop_reaches_the_caller(count, place, low_share_cost):
    exponents = np.ones(count, int)
    exponents[place] = -1
    for _ in range(3):
        with pytest.raises(ValueError, match="negative integer powers"):
            hal.apply(np.power, 2, exponents)
    assert (hal.apply(np.power, 2, abs(exponents)) == 2).all()


@pytest.mark.parametrize("count", [1, 200_000])
def test_floating_point_errors_follow_errstate(count, low_share_cost):
    x = np.ones(count)
    x[-1] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in log") as caught:
        hal.apply(np.log, x)
    assert [each.filename for each in caught] == [__file__]
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="zero .* in log"):
        hal.apply(np.log, x)
    calls = []
    with np.errstate(divide="call", call=lambda kind, flags: calls.append(kind)):
        hal.apply(np.floor_divide, 1, x.astype(int))
    assert calls == ["divide by zero"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with np.errstate(divide="ignore"):
            assert hal.apply(np.log, x)[-1] == -np.inf
        hal.apply(np.add, x, x)  # the flag that was ignored is still raised


def test_overflow_in_a_cast_is_reported():
    with pytest.warns(RuntimeWarning, match="overflow"):
        hal.apply(np.add, np.full(9, 1e300), 1, out=np.empty(9, np.float32))


@pytest.mark.parametrize("dtype", "bBhHiIlLqQ")
def test_a_python_int_is_taken_up_to_the_limits_of_its_dtype(dtype):
    x, limits = np.zeros(3, dtype), np.iinfo(dtype)
    for number in limits.min, limits.max, min(limits.max, 2**31 - 1), 1:
        assert hal.apply(np.add, x, number).tolist() == [number] * 3
    for number in limits.min - 1, limits.max + 1:
        with pytest.raises(OverflowError):
            hal.apply(np.add, x, number)


def test_a_brief_queued_apply_fails_through_its_event():
    x, queue = np.arange(3), hal.device().queue()
    for _ in range(100):  # until its pace is known
        assert queue.apply(np.power, x, x).result().tolist() == [1, 1, 4]
    assert isinstance(queue.apply(np.power, x, -x).exception().__cause__, ValueError)


COMPARISONS = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]
EDGES = [
    sign * 2**bits + step
    for bits in (0, 7, 8, 16, 31, 32, 63, 64, 1100)
    for sign in (1, -1)
    for step in (-1, 0)
]


@pytest.mark.parametrize("ufunc", COMPARISONS)
def test_python_ints_of_any_size_compare_exactly(ufunc):
    edges = np.array(EDGES, object)
    actual = [[hal.apply(ufunc, first, second).item() for second in EDGES] for first in EDGES]
    assert actual == ufunc(edges[:, None], edges).tolist()
    for dtype in [*"bBhHiIlLqQ", ">i2"]:
        limits = np.iinfo(dtype)
        x = np.array([limits.min, 0, 1, limits.max], dtype)
        for number in EDGES:
            assert np.array_equal(hal.apply(ufunc, x, number), ufunc(x.astype(object), number))
            assert np.array_equal(hal.apply(ufunc, number, x), ufunc(number, x.astype(object)))
            assert hal.apply(ufunc, x[-1], number) == ufunc(limits.max, number, dtype=object)


def test_a_comparison_that_is_out_of_range_in_any_layout_and_way(low_share_cost):
    x, out = np.zeros((300, 400), np.uint8), np.zeros((300, 400, 2), bool)
    hal.apply(np.less, x[::-1], 1000, out=out[..., 0])
    assert out[..., 0].all() and not out[..., 1].any()
    assert hal.device().queue().apply(np.not_equal, -1, x.T).result().all()
    with hal.device().command_buffer() as cb:
        cb.apply(np.add, cb.apply(np.greater, cb.apply(np.add, x, 1), -1), x, out=x)
    cb.run()
    assert (x == 1).all()


@pytest.mark.parametrize("ufunc", [np.negative, np.absolute, np.sqrt, np.isfinite, np.sign])
def test_a_lone_int_takes_the_dtype_that_holds_it(ufunc):
    for number in 2**63 - 1, 2**63, 2**64 - 1:
        np.testing.assert_array_equal(hal.apply(ufunc, number), ufunc(number), strict=True)


def test_a_fraction_is_not_cut_off_for_an_integer_parameter():
    pytest.importorskip("numba")

    @hal.elementwise
    def shifted(x, places: np.int32):
        return x + places

    assert hal.apply(shifted, np.arange(2), 2.0).tolist() == [2, 3]
    for fraction in 2.5, np.float32(2.5):
        with pytest.raises(TypeError, match=r"int32, which cannot hold 2\.5"):
            hal.apply(shifted, np.arange(2), fraction)


def test_masks_and_units_do_not_hide_in_lists():
    masked = np.ma.array([1.0, 2.0], mask=[True, False])
    for hidden in [masked], ([masked],), [1.0, np.ma.masked]:
        with pytest.raises(TypeError, match="mask"):
            hal.apply(np.add, hidden, 1)
    metre = pytest.importorskip("astropy.units").m
    with pytest.raises(TypeError, match="Quantity"):
        hal.apply(np.add, [np.ones(2) * metre], 1)
