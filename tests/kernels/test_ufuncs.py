"""Every ufunc, over every dtype that it has a loop for, against NumPy's own call."""

import itertools
import json
import threading

import numpy as np
import pytest

import hal

NUMBERS = [np.dtype(code) for code in "?bBhHiIlLefdgFDG"]
ITEMS = 331  # several grains and a remainder


def ufuncs_of(module):
    found = {each for each in vars(module).values() if isinstance(each, np.ufunc)}
    return sorted((each for each in found if each.signature is None), key=lambda f: f.__name__)


def sample(random, dtype, count=ITEMS):
    if dtype.kind == "b":
        return random.random(count) < 0.5
    if dtype.kind in "iu":
        return random.integers(0 if dtype.kind == "u" else -9, 100, count).astype(dtype)
    if dtype.kind in "mM":
        values = random.integers(-1000, 1000, count).astype(f"{dtype.char}8[s]")
        values[::17] = "NaT"
        return values
    values = random.normal(0, 3, count)
    special = [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan, 1e-42, 6e4]
    values[random.integers(0, count, 24)] = special * 3
    values = values.astype(dtype)
    if dtype.kind == "c":
        values.imag = random.normal(0, 3, count)
    return values


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.char in "gG":  # their padding is arbitrary
        for part in (np.real, np.imag):
            np.testing.assert_array_equal(part(actual), part(expected))
            np.testing.assert_array_equal(np.signbit(part(actual)), np.signbit(part(expected)))
    else:
        assert actual.tobytes() == expected.tobytes()


def check(ufunc, *inputs):
    with np.errstate(all="ignore"):
        try:
            expected = ufunc(*inputs)
        except (TypeError, ValueError, OverflowError) as error:
            with pytest.raises(TypeError if isinstance(error, TypeError) else type(error)):
                hal.apply(ufunc, *inputs)
            return
        actual = hal.apply(ufunc, *inputs)
    if ufunc.nout == 1:
        actual, expected = (actual,), (expected,)
    for got, wanted in zip(actual, expected, strict=True):
        assert_identical(got, np.asarray(wanted))


@pytest.mark.parametrize("ufunc", ufuncs_of(np), ids=lambda ufunc: ufunc.__name__)
def test_every_loop_matches_numpy(ufunc, low_share_cost):
    random = np.random.default_rng(0)
    for codes in {signature.split("->")[0] for signature in ufunc.types if "O" not in signature}:
        inputs = [sample(random, np.dtype(code)) for code in codes]
        check(ufunc, *inputs)
        if ufunc is np.power and codes[1] in "bhilq":
            check(ufunc, inputs[0], abs(inputs[1]))


@pytest.mark.parametrize("ufunc", ufuncs_of(np), ids=lambda ufunc: ufunc.__name__)
def test_every_mix_of_numbers_is_promoted_like_numpy(ufunc):
    random = np.random.default_rng(1)
    arrays = [sample(random, dtype, 70) for dtype in NUMBERS]
    for inputs in itertools.product(arrays, repeat=ufunc.nin):
        check(ufunc, *inputs)


@pytest.mark.parametrize(
    "ufunc", [f for f in ufuncs_of(np) if f.nin == 2], ids=lambda f: f.__name__
)
def test_scalars_are_promoted_like_numpy(ufunc):
    random = np.random.default_rng(2)
    for dtype in "?bBiLefdF":
        array = sample(random, np.dtype(dtype), 70)
        for scalar in (True, 2, -3, 300, 0.5, 2j, np.float32(2), np.int16(3), np.array(2.0)):
            check(ufunc, array, scalar)
            check(ufunc, scalar, array)
    check(ufunc, 7, 2)
    check(ufunc, 7.5, np.float32(2))


@pytest.mark.filterwarnings("ignore:non-integer arg", "ignore:floating point number truncated")
def test_scipy_special_matches_its_own_calls(low_share_cost):
    special = pytest.importorskip("scipy.special")
    random = np.random.default_rng(3)
    checked = 0
    for ufunc in ufuncs_of(special):
        if ufunc.nin <= 3 and f"{'d' * ufunc.nin}->{'d' * ufunc.nout}" in ufunc.types:
            check(ufunc, *random.uniform(0.1, 0.9, (ufunc.nin, 70)))
            checked += 1
    assert checked > 100


def test_strings_and_times():
    words = np.array(["hal", "Vulkan", "", "queue"] * 50)
    check(np.add, words, words[::-1].astype("U9"))
    check(np.less, words, "m")
    check(np.strings.isalpha, words.astype("S"))
    days = np.arange(200).astype("M8[D]")
    check(np.add, days, 3)
    check(np.add, days, np.arange(200))
    check(np.subtract, days, np.datetime64("1999-01-01"))
    check(np.subtract, days.astype("M8[ms]"), np.datetime64("1999-01-01"))


@pytest.mark.parametrize(
    ("function", "inputs", "reason"),
    [
        (np.matmul, (np.eye(2), np.eye(2)), "not elementwise"),
        (np.frompyfunc(abs, 1, 1), (np.ones(2),), "interpreter"),
        (np.add, (np.ones(2, object), 1), "object|pointers"),
        (np.add, (np.ones(2, "m8[s]"), np.ones(2, "m8[ms]")), "astype"),
        (np.add, (np.ones(2),), "takes 2 inputs, not 1"),
        (np.sqrt, (np.ones(2), np.ones(2)), "out="),
        (np.sum, (np.ones(2),), "must be a NumPy ufunc"),
        (None, (), "must be a NumPy ufunc"),
    ],
)
def test_refusals_give_the_reason(function, inputs, reason):
    with pytest.raises(TypeError, match=reason):
        hal.apply(function, *inputs)


def test_a_queued_loop_whose_cost_depends_on_its_values_never_runs_inside_the_call(tmp_path):
    legendre = pytest.importorskip("scipy.special").eval_legendre
    queue, degree, x = hal.device().queue(), np.array([2]), np.array([0.3])
    for _ in range(300):
        queue.apply(legendre, degree, x).wait()
    with hal.trace(tmp_path / "trace.json"):
        queue.apply(legendre, degree, x).wait()
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert spans and threading.get_native_id() not in {span["tid"] for span in spans}
