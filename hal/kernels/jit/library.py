"""Functions of Python and NumPy that numba computes by its own rules, written out for hal's."""

from typing import Any

import numpy as np


def contains(items: Any, wanted: Any) -> Any:
    found = False
    for item in items:
        found |= bool(item == wanted)
    return found


def total(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def least(items: Any) -> Any:
    best = items[0]
    for item in items:
        best = min(best, item)
    return best


def greatest(items: Any) -> Any:
    best = items[0]
    for item in items:
        best = max(best, item)
    return best


def least_of(*items: Any) -> Any:
    return min(items)


def greatest_of(*items: Any) -> Any:
    return max(items)


def round_float(x: Any, decimals: Any = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


def round_complex(x: Any, decimals: Any) -> Any:
    return type(x)(complex(np.round(x.real, decimals), np.round(x.imag, decimals)))


def round_integer(x: Any, decimals: Any = 0) -> Any:
    return x if decimals >= 0 else type(x)(np.round(np.float64(x), decimals))


def round_python_int(x: Any, decimals: Any) -> Any:
    unit = 10 ** max(-int(decimals), 0)
    quotient, rest = divmod(x, unit)
    return (quotient + (2 * rest + quotient % 2 > unit)) * unit


def sinc(x: Any) -> Any:
    y = np.pi * np.where(x == 0, 1e-20, x)
    return np.sin(y) / y


def angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


def nan_to_num(x: Any) -> Any:
    largest = np.finfo(type(x)).max
    return np.where(np.isnan(x), 0, np.clip(x, -largest, largest))
