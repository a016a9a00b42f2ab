"""Python numbers in branches, loops, calls and kernels, against the same function in Python."""

import collections
import copy
import math
import types

import numpy as np
import pytest

import hal
from hal import In, InOut, Out

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.usefixtures("low_share_cost")

BYTES = np.arange(256, dtype=np.uint8)
SINGLES = np.linspace(-4, 4, 257, dtype=np.float32)
COEFFICIENTS = (0.1, 2, 0.3)
POINT = collections.namedtuple("Point", "x y")(0.1, 3)
SETTINGS = types.ModuleType("settings")
SETTINGS.bits, SETTINGS.huge = 64, 10**30


def check(function, *inputs):
    """Compare with a call for each item, whose results np.result_type makes into one array."""
    found = hal.apply(hal.elementwise(function), *inputs)
    columns = [each if np.ndim(each) else [each] * len(inputs[0]) for each in inputs]
    with np.errstate(all="ignore"):
        rows = list(map(function, *columns))
    if not isinstance(found, tuple):
        found, rows = [found], [[row] for row in rows]
    for position, (result, items) in enumerate(zip(found, zip(*rows, strict=True), strict=True)):
        dtype = np.result_type(*{type(item): item for item in items}.values())
        assert result.dtype == dtype, position
        np.testing.assert_array_equal(result, np.array(items, dtype), str(position))


def check_kernel(kernel, *arguments):
    """Compare 256 items with as many calls in Python."""
    wanted = copy.deepcopy(arguments)
    hal.dispatch(kernel, 256, *arguments)
    with np.errstate(all="ignore"):
        for i in range(256):
            kernel(i, *wanted)
    np.testing.assert_equal(arguments, wanted)


@hal.elementwise
def scaled(x, factor=3, offset=0):
    return x * factor + offset


def half_of(n):
    return n / 2


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


def branches(x):
    limit = 2
    if x > 3:
        limit = x
    return 0.0 if x > 1 else x, limit + x, (x and 7) + 100, max(x, 1), min(3, x), max(x, 1, limit)


def returns(x):
    if x < 1:
        return 0, x
    if x < 3:
        return x, 2
    return 1, x + 100


def loops(x):
    total, count, value = 0, 0, 0.0
    for k in range(1, 4):
        total += x * k
        count += k > 1
    for k, coefficient in enumerate(COEFFICIENTS):
        value = value * np.float32(x) + coefficient * k
    for a, b in zip(COEFFICIENTS, range(3)):
        value += a * b * COEFFICIENTS[b]
    weights = [0.25, 0.1]
    for k in range(len(weights)):
        value *= weights[k]
    return total, count * x, value, sum((x, x, 1)), min((x, 2)), x in (0.125, 3)


def calls(x):
    arguments = x, 2
    return scaled(x), scaled(x, offset=1), scaled(*arguments), x * half_of(3), power(x, 3)


def constants(x):
    y = np.float32(x)
    return (
        y * POINT.x + POINT.y,
        y * SETTINGS.huge,
        y / (1 << SETTINGS.bits),
        y * math.pi,
        np.float32(x).view(np.int32) >> 3,
    )


def builtins(x):
    root = math.sqrt(abs(x))
    whole = int(x), round(x), math.floor(x / 3), math.ceil(x / 3), math.gcd(int(x), 6)
    return (
        root,
        root * np.float32(x),
        float(x) * np.float32(0.1),
        round(x, 1),
        (not x) + (not x),
        *whole,
    )


@pytest.mark.parametrize("x", [BYTES, SINGLES], ids=["uint8", "float32"])
@pytest.mark.parametrize("function", [branches, returns, loops, calls, constants, builtins])
def test_against_python(function, x):
    check(function, x)


def test_arithmetic_on_python_numbers_alone():
    def function(x, n, on):
        k, mask = int(x) - 100, (1 << SETTINGS.bits) - 1
        hashed = (k * 0x9E3779B97F4A7C15 & mask) >> 40
        return k // n, k % n, k / n, n**3, n**-2, 1 << -n, on + on, on & on, hashed, round(k, -1)

    found = hal.apply(hal.elementwise(function), BYTES, -7, True)
    assert list(zip(*found, strict=True)) == [function(x, -7, True) for x in BYTES]


def test_hashes_of_an_index():
    @hal.kernel
    def mix(i, out: Out, signed: Out):
        h = (i + 0x9E3779B97F4A7C15) & 0xFFFFFFFFFFFFFFFF
        h = (h ^ (h >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        out[i] = h ^ (h >> 31)
        signed[i, 0], signed[i, 1], signed[i, 2] = h % 3 - 1, (h & 7) - 4, (h >> 60) - 8
        signed[i, 3], signed[i, 4] = h // 2 - 2**62, -(h % 2**63)

    check_kernel(mix, np.zeros(256, np.uint64), np.zeros((256, 5), np.int64))


def test_a_number_that_is_only_compared_or_stored_need_not_fit():
    @hal.kernel
    def search(i, out: Out, x: In, ids: In, fill):
        least, lowest, found = fill, fill, -1
        for k in range(i):
            lowest = min(lowest, x[k])
            if x[k] < least:
                least, found = x[k], ids[k]
        out[i, 0], out[i, 1], out[i, 2] = least, lowest, found
        out[i, 3] = x[i] if i % 2 else -fill

    out, ids = np.zeros((256, 4), np.int64), np.arange(2**60, 2**60 + 256, dtype=np.uint64)
    check_kernel(search, out, BYTES[::-1], ids, 1000)
    with pytest.raises(hal.ExecutionError, match="out of bounds for int64"):
        hal.dispatch(search, 256, out, BYTES[::-1], ids << 3, 1000)


def test_min_and_max_treat_nan_as_python_does():
    x = np.array([np.nan, 1, np.nan, 0.0, -0.0], np.float32)
    check(lambda a, b: (min(a, b), max(a, b), max(a, 0), math.copysign(1, max(b, a))), x, x[::-1])


def test_a_number_that_does_not_fit_is_never_wrapped():
    found = hal.apply(hal.elementwise(lambda x: -1 if x > 9 else x), BYTES)
    assert found.tolist() == [*range(10), *[-1] * 246]
    check(
        lambda x, n: (min(x, 1000), max(x, -1), min(x, n), x < n, x if n > 255 else n), BYTES, 300
    )
    for function, number in [(lambda x, n: x + 300, 0), (lambda x, n: x + n, -1)]:
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            hal.apply(hal.elementwise(function), BYTES, number)
    with pytest.raises(hal.ExecutionError, match="OverflowError.* out of bounds for uint8"):
        hal.apply(hal.elementwise(lambda x, n: x + 2 * n), BYTES, 200)


def test_an_error_in_a_branch_waits_for_the_branch():
    function = hal.elementwise(lambda x: x - 256 if x > 200 else x)
    assert np.array_equal(hal.apply(function, BYTES[:201]), BYTES[:201])
    with pytest.raises(hal.ExecutionError, match="out of bounds for uint8"):
        hal.apply(function, BYTES)


def test_a_float_that_is_cast_out_of_range_is_still_a_valid_index():
    table, x = np.arange(256.0), np.array([300, 1e9 + 5, -1])
    assert hal.apply(hal.elementwise(lambda x: table[np.uint8(x)]), x).tolist() == [44, 5, 255]


def test_arguments_past_63_bits():
    large = np.arange(2**63, 2**63 + 70, dtype=np.uint64)
    check(lambda x, mask: x & mask, large, 2**64 - 2)
    check(lambda x, n: x * n, SINGLES, 10**30)

    @hal.kernel
    def mix(i, x: InOut, key):
        x[i] = (x[i] ^ key) + i

    expected = (large ^ 2**64 - 2) + np.arange(70, dtype=np.uint64)
    hal.dispatch(mix, 70, large, 2**64 - 2)
    assert np.array_equal(large, expected)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: 2**x, np.array([3, -1]), "negative integer powers"),
        (lambda x: int(x), np.array([np.nan]), "cannot convert NaN"),
        (lambda x: math.floor(x), np.array([1, np.inf] + [1] * 300), "infinity"),
        (lambda x: 10 ** int(x), np.array([18, 19]), "does not fit in 64 bits"),
    ],
)
def test_what_python_cannot_compute_fails(function, x, message):
    with pytest.raises(hal.ExecutionError, match=message):
        hal.apply(hal.elementwise(function), x)


def test_a_kernel_names_the_item_that_is_no_integer():
    whole = hal.elementwise(lambda x: int(x))

    @hal.kernel
    def truncate(i, j, out: Out, x: In):
        out[i, j] = whole(x[i, j])

    x, out = np.ones((3, 200)), np.full((3, 200), 7)
    x[1, 70] = np.nan
    with pytest.raises(hal.ExecutionError, match="cannot convert NaN.* at item 1, 70"):
        hal.dispatch(truncate, x.shape, out, x)
    assert out[1, 70] == 7


def test_what_numpy_refuses_does_not_compile():
    with pytest.raises(TypeError, match="boolean subtract"):
        hal.apply(hal.elementwise(lambda x: (x > 0) - (x < 0)), SINGLES)


def test_augmented_assignment_keeps_the_dtype_of_an_array():
    def function(x, y):
        narrow, wide, total = x + 0, np.float32(1), 0.0
        narrow *= y
        wide *= y
        total += x
        total += y
        return narrow, wide, total

    y = np.linspace(0, 1, 257)
    found, expected = hal.apply(hal.elementwise(function), SINGLES, y), function(SINGLES, y)
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_no_division_or_recursion_kills_the_process(run_script):
    run_script("""
        import numba, numpy as np, pytest, hal

        by_numba = numba.njit(lambda a, b: np.remainder(a, b) + np.divmod(a, b)[1])

        @hal.kernel
        def rest(i, out: hal.Out, a: hal.In, b: hal.In):
            out[i] = np.remainder(a[i], b[i]) + by_numba(a[i], b[i]) + (a % b)[i]

        for dtype in (np.int32, np.int64):
            a, out = np.full(70, np.iinfo(dtype).min, dtype), np.ones(70)
            hal.dispatch(rest, 70, out, a, np.full(70, -1, dtype))
            assert not out.any()

        def depth(n):
            return 0 if n == 0 else 1 + depth(n - 1)

        @numba.njit
        def descend(n):
            return 0 if n == 0 else descend(n - 1)

        both = hal.elementwise(lambda a, b: depth(a) + descend(b))
        for a, b in (-1, 0), (0, -1):
            with pytest.raises(hal.ExecutionError, match="RecursionError"):
                hal.apply(both, np.full(100_000, a), b)
        assert hal.apply(both, [5000], 5000) == 5000
    """)


def test_a_list_of_ints_does_not_truncate_a_float():
    def tally(x):
        sums = [0, 0]
        sums[1] += x
        return sums[1]

    with pytest.raises(TypeError, match="would truncate a float"):
        hal.apply(hal.elementwise(tally), SINGLES)


def test_a_cfunc_takes_python_numbers():
    twice = numba.cfunc("f8(f8)")(lambda x: 2 * x)
    assert hal.apply(hal.elementwise(lambda x: twice(x) + twice(0.5)), [3.0]) == 7


def test_kernels_follow_the_same_rules():
    @hal.kernel
    def mixed(i, out: InOut[np.float64], rows: InOut, x: In, y: In, gain, step: np.uint8):
        out[i, 0] = x[i] + 100
        out[i, 1] = y[i] * gain / len(y) + y[i] * i / x.shape[0]
        out[i, 2] = x[i] * step
        out[i, 3] = ((rows[i] + 200) // 3)[1] + (y[:3] * 0.1 + gain)[2]
        out[i, 4] = sum(rows[i]) + ((y[:3] - y[i]) ** 2)[1]
        for (k,), _ in np.ndenumerate(rows[i]):
            out[i, 5] += x[i] + k + ord("d") + x[i].item()
        rows[i] <<= 9 - x[i] % 3
        np.add(rows[i], 250, rows[i])
        row = rows[i]
        row -= row[::-1]

    rows = np.stack([BYTES, BYTES[::-1]], 1)
    check_kernel(mixed, np.zeros((256, 6)), rows, BYTES, SINGLES, 0.1, np.uint8(7))


def test_an_index_widens_a_narrow_integer():
    @hal.kernel
    def gather(i, out: Out, x: In, offsets: In, back: np.int8):
        out[i] = x[i + offsets[i]] + x[i + (back - 1)]

    x, out, offsets = np.arange(2000), np.zeros(1000, int), np.full(1000, 255, np.uint8)
    for back, shift in (3, 2), (-128, 127):  # the second wraps
        hal.dispatch(gather, 1000, out, x, offsets, back)
        assert np.array_equal(out, 2 * x[:1000] + 255 + shift)


def test_a_python_int_that_an_array_cannot_hold_is_not_stored():
    @hal.kernel
    def store(i, out: Out, n):
        out[i] = n

    out = np.zeros(100, np.uint8)
    hal.dispatch(store, 100, out, 255)
    with pytest.raises(hal.ExecutionError, match="out of bounds for uint8"):
        hal.dispatch(store, 100, out, 256)
    hal.dispatch(store, 50, out, np.int64(256))
    assert out.tolist() == [0] * 50 + [255] * 50
