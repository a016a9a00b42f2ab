"""Every operator and ufunc in compiled code, against the same expression on arrays."""

import itertools
import warnings

import numpy as np
import pytest

import hal

pytest.importorskip("numba")
pytestmark = pytest.mark.usefixtures("low_share_cost")

OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "<<",
    ">>",
    "&",
    "|",
    "^",
    "<",
    "<=",
    "==",
    "!=",
    ">",
    ">=",
]
EXACT_UNARY = """
    -a, +a, ~a, abs(a), a**2, a**-1, a**0, np.sign(a), np.square(a), np.conjugate(a), np.rint(a),
    np.floor(a), np.ceil(a), np.trunc(a), np.fabs(a), np.isnan(a), np.isinf(a), np.isfinite(a),
    np.signbit(a), np.logical_not(a), np.sqrt(a), np.round(a), (a * 1).real, (a * 1).imag
"""
EXACT_BINARY = """
    maximum minimum fmax fmin fmod remainder gcd lcm copysign logical_and logical_or
    logical_xor
"""
CLOSE_UNARY = """
    exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arccosh arctanh deg2rad rad2deg degrees radians
"""
CLOSE_BINARY = "float_power arctan2 hypot logaddexp logaddexp2"
LITERALS = ["3", "-1", "0", "100", "64", "0.1", "True", "2j", "2**63 + 5", "300", "10**30"]


def samples(dtype):
    """The values at which arithmetic goes wrong, and a few others."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        edges = [info.min, info.min + 1, info.max, info.max // 2 + 6, -7, -1, 0, 1, 2, 3, 100]
        edges = [each for each in (*edges, info.bits - 1, info.bits, 65) if each >= info.min]
        return np.append(np.array(edges, dtype), rng.integers(info.min, info.max, 6, dtype))
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.5, 0.3, np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    info = np.finfo(dtype)
    edges = [0.0, -0.0, 1, -1, 0.5, 2.5, -3.5, 0.1, 3, 1e10, np.inf, -np.inf, np.nan, info.max]
    return np.array([*edges, info.smallest_subnormal, *rng.normal(0, 5, 6)], dtype)


def differences(found, expected, is_exact):
    """Return where two results differ."""
    if found.dtype.kind == "c":
        if is_exact:
            parts = (found.real, expected.real), (found.imag, expected.imag)
            return np.logical_or(*(differences(*pair, True) for pair in parts))
        # Past the finite numbers, NumPy's own results depend on the CPU.
        tolerance = 8 * np.finfo(found.dtype).eps
        return np.isfinite(expected) & ~np.isclose(found, expected, tolerance, tolerance)
    if found.dtype.kind != "f":
        return found != expected
    if is_exact:
        same = (found == expected) & (np.signbit(found) == np.signbit(expected))
        return ~(same | np.isnan(found) & np.isnan(expected))
    info = np.finfo(found.dtype)
    return ~np.isclose(found, expected, 4 * info.eps, info.tiny, equal_nan=True)


def compare(exact, close, *inputs):
    """Compile the expressions that NumPy accepts, many to a function, and list what differs."""
    names, cases, wrong = ", ".join("abc"[: len(inputs)]), [], []
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for text in (*exact, *close):
            try:
                cases.append((text, eval(f"lambda {names}: {text}")(*inputs)))
            except (TypeError, ValueError, OverflowError):
                continue
        assert cases
        for start in range(0, len(cases), 28):  # numba builds longer tuples piecewise
            texts, expected = zip(*cases[start : start + 28], strict=True)
            function = hal.elementwise(eval(f"lambda {names}: ({', '.join(texts)}, a)"))
            for text, found, wanted in zip(texts, hal.apply(function, *inputs), expected):
                is_exact = text in exact and (found.dtype.kind != "c" or is_exact_on_complex(text))
                # Which of 0.0 and -0.0 is the greater depends on the CPU.
                pair = [
                    each + 0 if "max" in text or "min" in text else each for each in (found, wanted)
                ]
                if found.dtype != wanted.dtype:
                    wrong.append(f"{text} is {found.dtype}, not {wanted.dtype}")
                elif (places := np.flatnonzero(differences(*pair, is_exact))).size:
                    at = [np.broadcast_to(each, found.shape).flat[places[0]] for each in inputs]
                    wrong.append(f"{text} of {at} is {found[places[0]]}, not {wanted[places[0]]}")
    assert not wrong, "\n".join(wrong)


def is_exact_on_complex(text):
    """NumPy may fuse the steps of a complex product, or not."""
    return not any(word in text for word in ("*", "/", "square", "sign", "round", "sqrt", "clip"))


def pairs(first, second):
    return [each.ravel() for each in np.meshgrid(samples(first), samples(second))]


@pytest.mark.parametrize("dtypes", ["??", "bb", "Hi", "ll", "LL", "Ll", "ff", "id", "FD"])
def test_two_arrays(dtypes):
    exact = [f"a {each} b" for each in OPERATORS]
    exact += [f"np.{name}(a, b)" for name in EXACT_BINARY.split()]
    exact += ["divmod(a, b)[0]", "np.divmod(a, b)[1]", "np.where(b, a, b)"]
    exact += ["np.nextafter(a, b + 0.0)", "np.spacing(a + 0.0)"]
    close = ["a ** b", "pow(a, b % 67)"]
    if dtypes in ("bb", "ff", "id"):
        close += [f"np.{name}(a, b)" for name in CLOSE_BINARY.split()]
    compare(exact, close, *pairs(*dtypes))


@pytest.mark.parametrize("dtype", "?bLfdD")
def test_one_array(dtype):
    exact = [each.strip() for each in EXACT_UNARY.split(",")]
    exact += [
        "np.round(a, 2)",
        "np.round(a // 2, decimals=-1)",
        "np.clip(a, 1, 100)",
        "np.sqrt(a) / 3",
    ]
    close = [
        "a**3",
        "a**0.5",
        "a**-7",
        "a**41",
        "2**a",
        "np.reciprocal(a | 1)",
        "np.reciprocal(a * 1.0)",
    ]
    if dtype in "bf":
        close += ["np.angle(a)", "np.nan_to_num(a)", "np.sinc(a / 9)", "a + np.iinfo(np.int8).max"]
    if dtype in "bfdD":
        close += [f"np.{name}(a)" for name in CLOSE_UNARY.split()]
    compare(exact, close, samples(dtype))


@pytest.mark.parametrize("dtype", "?bBLlf")
def test_python_numbers_in_the_source(dtype):
    rng = np.random.default_rng(ord(dtype))
    forms = [form.replace("?", each) for each in OPERATORS for form in ("a ? ({})", "({}) ? a")]
    forms += ["np.maximum(a, {})", "np.where(a > 1, a, {})", "np.fmod(a, {})"]
    every = [form.format(literal) for form in forms for literal in LITERALS]
    chosen = ["a % 10", "a + 100", "a // -1", "a % -1", "a >> 64", "a < -1", "a == 10**30"]
    compare([*chosen, *rng.choice(every, 49, replace=False)], [], samples(dtype))


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("B", 200), ("b", -1), ("L", 10), ("f", 3), ("f", 0.1), ("i", 0.5), ("?", 2)],
)
def test_python_numbers_as_arguments(dtype, number):
    exact = [f"a {each} b" for each in OPERATORS] + ["a * (b / 4)", "(b + 1 > b) * a", "b - a"]
    compare(exact, [], samples(dtype), number)


def test_float16_results_are_rounded_as_numpy_rounds():
    def function(one, x):
        root = np.sqrt(one)
        root *= x
        return root, np.sqrt(one) * 0.1 + root

    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = np.sort(every.astype(float))
        middles = (wide[1:] + wide[:-1]) / 2
        x = np.concatenate([wide, middles, middles * (1 + 1e-12), [65519.9, 65520, -1e300]])
        one = np.ones(len(x), np.uint8)
        results = zip(hal.apply(hal.elementwise(function), one, x), function(one, x), strict=True)
    for found, expected in results:
        assert found.dtype == np.float16
        assert not differences(found, expected, True).any()
