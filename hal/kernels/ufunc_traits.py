"""What is safe to assume of a ufunc's inner loop, going by who wrote it.

NumPy promises a loop little, but in practice gives it one thread, and gathers the rows of a sliced
array into buffers. A loop may rely on both without knowing, so hal does the same for any loop that
its tests do not cover.
"""

import gc
import sys
from typing import Any, NamedTuple

import numpy as np

# In NumPy 2.0 to 2.4, vector code in these gets every strided output wrong.
_NEED_DENSE_OUTPUTS = {np.isnan, np.isinf, np.isfinite, np.signbit}
# On items of four bytes or more, these are so quick that buffers would only slow them. Many others
# fall back on scalar code for strided items, at ten times the cost.
_QUICK_WHEN_STRIDED = {
    *(np.add, np.subtract, np.multiply, np.divide, np.square, np.sqrt, np.reciprocal),
    *(np.negative, np.positive, np.conjugate, np.sign, np.copysign, np.maximum, np.minimum),
    *(np.floor, np.ceil, np.rint, np.trunc, np.invert, np.bitwise_and, np.bitwise_or),
    *(np.bitwise_xor, np.isnan, np.isinf, np.isfinite, np.signbit, np.absolute, np.logical_not),
    *(np.degrees, np.rad2deg, np.radians, np.deg2rad, np.heaviside, np.logaddexp, np.logaddexp2),
}
# These have no vector code for an operand that stays the same along a row, nor has any on bools.
_SLOW_WHEN_REPEATED = {np.maximum, np.minimum, np.fmax, np.fmin}
# Packages that give NumPy's ufuncs loops for their own dtypes, and whose loops are tested.
_TESTED_DTYPE_PACKAGES = {"numpy", "ml_dtypes"}
# numba's thread pool, which may not be entered twice, and its random state, which is per thread.
_NUMBA_STATE = ("numba_parallel_for", "_random_state")


class Traits(NamedTuple):
    """Routine, in hal/core/routine.pxd, says what each means."""

    is_serial: bool = False
    bounded: bool = False
    reads_special_errstate: bool = False
    needs_dense_outputs: bool = False
    misread_stride: int = 0
    buffers_strided_rows: bool = False
    buffers_repeated_rows: bool = False
    buffers_all_rows: bool = False


_UNKNOWN = Traits(is_serial=True, needs_dense_outputs=True, buffers_all_rows=True)


def traits_of(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> Traits:
    """Return the traits of the loop that `ufunc` has for `dtypes`."""
    packages = {each.type.__module__.partition(".")[0] for each in dtypes}
    if not packages <= _TESTED_DTYPE_PACKAGES:
        return _UNKNOWN
    if _belongs_to(ufunc, "numpy"):
        return _numpy_traits(ufunc, dtypes[0]) if packages == {"numpy"} else Traits(bounded=True)
    if _belongs_to(ufunc, "scipy.special"):  # not bounded: a polynomial's degree sets its time
        # Before 1.16 all threads share one errstate, so a thread that set it would set everyone's.
        version = tuple(map(int, sys.modules["scipy"].__version__.split(".")[:2]))
        return Traits(reads_special_errstate=version >= (1, 16))
    return Traits() if _is_stateless_numba_code(ufunc) else _UNKNOWN


def _numpy_traits(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Traits:
    if dtype.kind not in "biuf":  # there is no vector code to gain, save for one loop
        return Traits(bounded=True, buffers_strided_rows=ufunc is np.absolute)
    return Traits(
        bounded=True,
        needs_dense_outputs=ufunc in _NEED_DENSE_OUTPUTS and dtype.char in "fd",
        # It compares a stride in items with a size in bytes.
        misread_stride=dtype.itemsize**2 if ufunc is np.negative and dtype.itemsize >= 4 else 0,
        buffers_strided_rows=ufunc not in _QUICK_WHEN_STRIDED or dtype.itemsize < 4,
        # power takes a repeated 0.5 for a square root, which differs at -0.0 and -inf.
        buffers_repeated_rows=ufunc in _SLOW_WHEN_REPEATED
        or dtype.kind == "b"
        or (ufunc is np.power and dtype.kind == "f"),
    )


def _belongs_to(ufunc: np.ufunc, package: str) -> bool:
    """Whether the package, or one of its loaded modules, has the ufunc under its name."""

    def has_it(name: str) -> bool:
        return getattr(sys.modules.get(name), "__dict__", {}).get(ufunc.__name__) is ufunc

    prefix = f"{package}."
    return has_it(package) or any(map(has_it, [n for n in [*sys.modules] if n.startswith(prefix)]))


def _is_stateless_numba_code(ufunc: np.ufunc) -> bool:
    """Whether `numba.vectorize` made it for one thread, from code that uses none of numba's state.

    A ufunc does not know its maker, so that is looked for among the instances of the maker's class.
    """
    try:
        kind = sys.modules["numba.np.ufunc.dufunc"].DUFunc
        makers = [each for each in gc.get_referrers(kind) if type(each) is kind]
        (maker,) = [each for each in makers if each.ufunc is ufunc]
        names = [
            function.name
            for compiled in [*maker._dispatcher.overloads.values()]
            for function in compiled.library._get_module_for_linking().functions
        ]
    except (KeyError, ValueError, AttributeError):  # another's, or from a numba that differs
        return False
    return not any(name.endswith(_NUMBA_STATE) for name in names)
