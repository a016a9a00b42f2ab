"""What is safe to assume of a ufunc's inner loop, going by who wrote it.

NumPy promises a loop little, but in practice gives it one thread, and gathers the rows of a sliced
array into buffers. A loop may rely on both without knowing, so hal does the same for any loop that
its tests do not cover.
"""

import gc
import sys
from typing import Any, NamedTuple

import numpy as np

# In NumPy 2.5 and 2.6, vector code in these gets every strided output wrong.
_NEED_DENSE_OUTPUTS = {np.isnan, np.isinf, np.isfinite, np.signbit}
# On strided floats these fall back on slow gathers or on scalar code, at up to 30 times the cost.
_SLOW_WHEN_STRIDED = {
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2, np.cbrt, np.power),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh, np.fmax, np.fmin, np.frexp),
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.ldexp),
}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
# On integers these have no vector code.
_SCALAR_ON_INTEGERS = {np.remainder, np.fmod, np.divmod, np.gcd, np.lcm, np.power}
# Packing budgets, in the units of Routine.
_ONE_WITH_GAPS, _THREE_REVERSED, _ALL_OPERANDS = 2, 3, 128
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
    packing_budget: int = 0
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
        return Traits(reads_special_errstate=True)
    return Traits() if _is_stateless_numba_code(ufunc) else _UNKNOWN


def _numpy_traits(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Traits:
    if dtype.kind not in "biuf":  # there is no vector code to gain, save for one loop
        return Traits(bounded=True, packing_budget=_ONE_WITH_GAPS * (ufunc is np.absolute))
    return Traits(
        bounded=True,
        needs_dense_outputs=ufunc in _NEED_DENSE_OUTPUTS and dtype.char in "fd",
        # In NumPy 2.5.2 it compares a stride in items with a size in bytes.
        misread_stride=dtype.itemsize**2 if ufunc is np.negative and dtype.itemsize >= 4 else 0,
        packing_budget=_packing_budget(ufunc, dtype),
        # power takes a repeated 0.5 for a square root, which differs at -0.0 and -inf.
        buffers_repeated_rows=ufunc in _SLOW_WHEN_REPEATED
        or dtype.kind == "b"
        or (ufunc is np.power and dtype.kind == "f"),
    )


def _packing_budget(ufunc: np.ufunc, dtype: np.dtype[Any]) -> int:
    """The narrower its items are, the more a loop gains from vector code."""
    if dtype.kind == "f":
        if ufunc in _SLOW_WHEN_STRIDED:
            is_scalar = dtype.char == "g" or (dtype.char == "d" and ufunc in (np.sin, np.cos))
            return 0 if is_scalar else _ALL_OPERANDS
        return _ONE_WITH_GAPS if ufunc in _COMPARISONS and dtype.char in "fd" else 0
    if ufunc is np.floor_divide:  # its vector code is for a divisor that is a scalar
        return _ONE_WITH_GAPS
    if ufunc in _SCALAR_ON_INTEGERS or (ufunc is np.bitwise_count and dtype.itemsize > 1):
        return 0
    return {1: _ALL_OPERANDS, 2: _ALL_OPERANDS, 4: _THREE_REVERSED}.get(dtype.itemsize, 0)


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
