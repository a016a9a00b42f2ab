"""stack and concatenate against NumPy's."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hal

randoms = st.randoms(use_true_random=True)


def assert_same(result, expected):
    assert type(result) is np.ndarray
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert result.tobytes() == expected.tobytes()


@settings(max_examples=4 * settings().max_examples)
@given(randoms)
def test_any_layout(any_machine, layouts, random):
    name, dtype = random.choice(["stack", "concatenate"]), layouts.dtype(random)
    count = random.choice([1, 2, 3, 10, 150])
    shape = layouts.shape(random, 100_000 // dtype.itemsize // count, name == "concatenate")
    ndim = len(shape) + (name == "stack")
    axis = random.randrange(-ndim, ndim)
    strided, arrays = random.random() < 0.4, []
    for _ in range(count):
        own = list(shape)
        if name == "concatenate":
            own[axis] = random.randint(0, 2 * shape[axis])
        source = layouts.strides(random, tuple(own), dtype, broadcast=True)
        array = layouts.Arena(random, source.span).place(source)
        arrays.append(array if strided else array.copy())
    if name == "concatenate" and random.random() < 0.15:
        axis = None
    expected = getattr(np, name)(arrays, axis)
    target = layouts.strides(random, expected.shape, dtype)
    arena = layouts.Arena(random, target.span)
    out = arena.place(target)
    with any_machine(random):
        assert_same(getattr(hal, name)(arrays, axis), expected)
        assert getattr(hal, name)(arrays, axis, out) is out
    arena.twin_of(out)[...] = expected
    arena.check()


def test_dtypes_are_promoted():
    padded = np.dtype({"names": ["a"], "formats": ["i2"], "itemsize": 8})
    families = [
        ["?", "u1", "i1", ">i4", "u8", "f2", "f4", "c8"],
        ["S2", "S5", "U3", "i4"],
        ["M8[s]", "M8[ms]"],
        [padded, [("a", "f4")]],
    ]
    for family in families:
        for dtypes in itertools.product(family, repeat=2):
            arrays = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes]
            assert_same(hal.stack(arrays, 1), np.stack(arrays, 1))
            assert_same(hal.concatenate(arrays, None), np.concatenate(arrays, None))


def test_inputs_as_users_have_them():
    view = hal.device().allocator.wrap(np.int32([5, 6])).view(np.int32)
    result = hal.stack(iter([[1, 2], (3.5, 4), view, memoryview(np.int16([7, 8])), range(2)]))
    assert_same(result, np.array([[1, 2], [3.5, 4], [5, 6], [7, 8], [0, 1]]))
    assert_same(hal.stack([1, np.float32(2)]), np.stack([1, np.float32(2)]))
    assert_same(hal.concatenate(np.eye(2)), np.float64([1, 0, 0, 1]))
    out = hal.device().allocator.allocate(32).view(np.float64)
    assert hal.concatenate([view, view[::-1]], out=out) is out
    assert hal.clone(out).tolist() == [5, 6, 6, 5]


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    tensors = [torch.rand(3, 4).to(torch.bfloat16).T for _ in range(3)]
    out = torch.empty(4, 3, 3, dtype=torch.bfloat16)
    assert hal.stack(tensors, 1, out) is out
    assert torch.equal(out, torch.stack(tensors, 1))


def test_out_may_overlap_the_inputs():
    x = np.arange(1000)
    hal.concatenate([x[300:], x[:300]], out=x)
    assert np.array_equal(x, np.roll(np.arange(1000), -300))


def test_large_strided_inputs():
    arrays = [np.arange(k, k + 600_000.0).reshape(1000, 600).T for k in range(3)]
    assert_same(hal.stack(arrays, 1), np.stack(arrays, 1))


def test_a_shared_result():
    assert_same(hal.stack([np.arange(3)] * 2, shared=True), np.stack([np.arange(3)] * 2))


@pytest.mark.parametrize("name", ["stack", "concatenate"])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"arrays": []}, hal.InvalidArgumentError, "empty"),
        ({"arrays": None}, TypeError, "iterable"),
        ({"arrays": [None]}, TypeError, "NoneType"),
        ({"arrays": [b"ab"]}, TypeError, "untyped"),
        ({"arrays": [np.ones(2, object)]}, TypeError, "pointers"),
        ({"arrays": [np.ma.ones(2)]}, (TypeError, ValueError), "mask"),
        ({"arrays": [np.ones((2, 2)), np.ones((2, 3))]}, hal.InvalidArgumentError, r"\(2, 3\)"),
        ({"arrays": [np.ones((2, 2)), np.ones(2)]}, hal.InvalidArgumentError, r"arrays\[1\]"),
        ({"arrays": [np.broadcast_to(np.uint8(0), 1 << 62)] * 4}, hal.HalError, None),
        ({"axis": 5}, hal.OutOfRangeError, "axis is 5"),
        ({"axis": 1.0}, TypeError, "axis"),
        ({"out": np.zeros(7)}, hal.InvalidArgumentError, r"out has shape \(7,\)"),
        ({"out": bytearray(32)}, TypeError, "untyped"),
        ({"out": np.broadcast_to(0.0, 4)}, hal.PermissionDeniedError, "read-only"),
        ({"out": np.zeros(4), "shared": True}, hal.InvalidArgumentError, "shared"),
    ],
)
def test_refusals(name, options, error, message):
    with pytest.raises(error, match=message):
        getattr(hal, name)(**{"arrays": [np.ones(2)] * 2} | options)


def test_a_refused_cast_writes_nothing():
    out = np.zeros(4, np.int32)
    with pytest.raises(TypeError, match="int32.*float64"):
        hal.concatenate([np.ones(2, np.int32), np.ones(2)], out=out)
    assert not out.any()


@given(randoms)
def test_mixed_numbers(any_machine, random):
    rng = np.random.default_rng(random.randrange(1000))
    shape = [random.choice([1, 3, 70, 300]) for _ in range(2)]
    kinds = random.choices("?bBhHiIlLefdgFDG", k=random.randint(1, 4))
    arrays = [(rng.random(shape) * 100).astype(kind) for kind in kinds]
    name = random.choice(["stack", "concatenate"])
    axis = random.choice([0, 1, -1, None if name == "concatenate" else 0])
    expected = getattr(np, name)(arrays, axis)
    with any_machine(random):
        result = getattr(hal, name)(arrays, axis)
        wide = getattr(hal, name)(arrays, axis, np.zeros(expected.shape, "G"))
    assert result.dtype == expected.dtype and np.array_equal(result, expected)
    assert np.array_equal(wide, getattr(np, name)(arrays, axis, dtype="G"))


def numbers_in_any_layout(layouts, random, shape, dtype, **options):
    """Return an array that may be strided and unaligned, and the arena that it lies in."""
    layout = layouts.strides(random, tuple(shape), dtype, **options)
    arena = layouts.Arena(random, layout.span)
    return arena.place(layout), arena


@settings(max_examples=5 * settings().max_examples)
@given(randoms)
def test_numbers_are_converted_in_any_layout(any_machine, layouts, random):
    def any_dtype(kinds):
        return np.dtype(random.choice(kinds)).newbyteorder(random.choice("===S"))

    rng = np.random.default_rng(random.randrange(1000))
    name, count = random.choice(["stack", "concatenate"]), random.choice([1, 2, 3, 3, 40])
    shape = layouts.shape(random, 100_000 // count, 1)
    ndim = len(shape) + (name == "stack")
    axis = random.choice([ndim - 1, random.randrange(ndim)])
    kinds = random.choices(
        random.choice(["?bBhHiIlLefdgFDG", "bBhHiIlLfd"]), k=random.randint(1, 3)
    )
    is_contiguous, arrays = random.random() < 0.3, []
    for _ in range(count):
        own = list(shape)
        if name == "concatenate":
            own[axis] = random.choice([0, 1, 1, 3, shape[axis]])
        dtype = np.dtype(random.choice(kinds)) if is_contiguous else any_dtype(kinds)
        array, _ = numbers_in_any_layout(layouts, random, own, dtype, broadcast=True)
        array[...] = rng.integers(-3000, 3000, own) * (1 if dtype.kind in "biu" else 0.37)
        arrays.append(array.copy() if is_contiguous else array)
    if name == "concatenate" and random.random() < 0.1:
        axis = None
    expected = getattr(np, name)(arrays, axis)
    takers = [
        kind
        for kind in "?bBhHiIlLefdgFDG"
        if all(np.can_cast(array.dtype, kind, "same_kind") for array in arrays)
    ]
    out, arena = numbers_in_any_layout(layouts, random, expected.shape, any_dtype(takers))
    with any_machine(random), np.errstate(over="ignore"):
        result = getattr(hal, name)(arrays, axis)
        getattr(hal, name)(arrays, axis, out)
        narrowed = getattr(np, name)(arrays, axis, dtype=out.dtype)
    assert result.dtype == expected.dtype and np.array_equal(result, expected)
    assert np.array_equal(out, narrowed)
    layouts.raw(arena.twin_of(out))[...] = layouts.raw(out)  # a long double has padding
    arena.check()


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("length", [10, 300_000])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrowing_cast_obeys_errstate(step, length, dtype):
    source, out = np.ones(step * length)[::step], np.zeros((length, 2), dtype)
    with np.errstate(all="raise"):
        assert 1e308 * length == np.inf  # leaves a flag that is not the cast's
        hal.stack([source, source], -1, out)
        source[-1] = 1e300
        with pytest.raises(FloatingPointError, match="overflow encountered in cast"):
            hal.stack([source, source], -1, out)
    with pytest.warns(RuntimeWarning, match="overflow encountered in cast"):
        hal.stack([source, source], -1, out)
    assert np.isinf(out[-1]).all() and (out[:-1] == 1).all()


@pytest.mark.parametrize("dtypes", [(">i2", "f4"), ("f2", "c8"), (">f4", ">f4")], ids=str)
@pytest.mark.parametrize("shape", [(60, 90), (3, 9000), (5, 70, 45), (2, 3, 4100)], ids=str)
def test_wide_strided_pieces_that_are_converted_in_slices(dtypes, shape):
    values = np.random.default_rng(0).integers(0, 2000, (2, *(2 * extent + 1 for extent in shape)))
    key = (slice(1, None, 2),) * len(shape)
    pieces = [each.astype(dtype)[key] for each, dtype in zip(values, dtypes, strict=True)]
    assert np.array_equal(hal.stack(pieces), np.stack(pieces))
    assert np.array_equal(hal.concatenate(pieces, -1), np.concatenate(pieces, -1))
