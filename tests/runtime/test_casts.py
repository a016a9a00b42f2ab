"""The casts that apply makes, against astype."""

import itertools

import numpy as np
import pytest

import hal

NUMBERS = [np.dtype(code) for code in "bBhHiIlLefdgFDG"]
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def cast(values, dtype):
    """np.positive copies, and only its output is cast."""
    with np.errstate(all="ignore"):
        return hal.apply(np.positive, values, out=np.empty(values.shape, dtype)), values.astype(
            dtype
        )


def test_every_pair_of_types():
    random = np.random.default_rng(0)
    for source, result in itertools.permutations(NUMBERS, 2):
        if np.can_cast(source, result, "same_kind"):
            if source.kind in "iu":
                values = np.frombuffer(random.bytes(700 * source.itemsize), source)
                values = values >> random.integers(0, 8 * source.itemsize, 700).astype(source)
            else:
                values = (random.normal(size=700) * 10.0 ** random.integers(-9, 4, 700)).astype(
                    source
                )
                values = values + 1j * values[::-1] if source.kind == "c" else values
            np.testing.assert_array_equal(*cast(values, result), strict=True)


def test_every_half_widens_exactly():
    actual, expected = cast(HALVES, np.float32)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_narrowing_rounds_at_every_tie(source):
    exact = np.sort(HALVES[np.isfinite(HALVES)]).astype(source)
    ties = np.append((exact[1:] + exact[:-1]) / 2, source([65520, 1e30, np.inf, np.nan, -0.0]))
    for values in (exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)):
        actual, expected = cast(values, np.float16)
        assert actual.tobytes() == expected.tobytes()


def test_any_byte_but_zero_is_true():
    truths = np.arange(256, dtype=np.uint8).view(bool)
    assert hal.apply(np.add, truths, np.float32(0)).tolist() == [0] + [1] * 255
