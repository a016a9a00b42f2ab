"""The caches of loops and of kernels' variants tell apart dtypes that only compare equal."""

import ctypes
import itertools

import numpy as np
import pytest

import hal
from hal.core.layout import Constant
from hal.kernels import abi

LOOK_ALIKES = {
    "units": ["m8[1000ms]", "m8[s]", "m8[2s]", "m8[2000ms]", ">m8[s]"],
    "metadata": [np.dtype("f8", metadata={"unit": each}) for each in "ms"] + ["f8"],
    "time metadata": [np.dtype("m8[s]", metadata={"clock": 1}), "m8[s]"],
    "C types": [np.long, np.longlong],
}


def describe(array):
    return array.dtype.str, array.dtype.char, array.dtype.metadata, array.tolist()


@pytest.mark.parametrize("count", [3, 100_000])
@pytest.mark.parametrize("family", LOOK_ALIKES)
def test_a_call_is_not_affected_by_the_one_before(family, count):
    for dtype in itertools.chain(*itertools.permutations(LOOK_ALIKES[family], 2)):
        x = np.arange(count).astype(dtype)
        for function, inputs in (np.negative, [x]), (np.add, [x, x]), (np.multiply, [x, 2]):
            found, expected = hal.apply(function, *inputs), function(*inputs)
            assert describe(found[-3:]) == describe(expected[-3:])


def test_compiled_functions_are_not_either():
    pytest.importorskip("numba")
    negate, x = hal.elementwise(lambda x: -x), np.arange(3)

    @hal.kernel
    def copy(i, out: hal.Out, x: hal.In):
        out[i] = x[i]

    def run(dtype):
        hal.dispatch(copy, 3, out := np.zeros(3, dtype), x.astype(dtype))
        return out

    assert describe(hal.apply(negate, run("m8[s]"))) == describe(-x.astype("m8[s]"))
    for call in (run, lambda dtype: hal.apply(negate, x.astype(dtype))):
        with pytest.raises(TypeError, match="1000ms"):
            call("m8[1000ms]")


def test_a_variant_is_chosen_by_alignment_and_by_being_a_python_number():
    seen = []

    class Generic(hal.Kernel):
        def specialize(self, grid_ndim, types):
            seen.append([(dtype.alignment, ndim) for dtype, ndim, _ in types])
            layout = [each._replace(dtype=kind[0]) for each, kind in zip(self.layout, types)]
            return hal.Kernel("variant", layout, function=address)

    function = abi.FUNCTION(lambda call: 0)
    address = ctypes.cast(function, ctypes.c_void_p).value
    kernel = Generic("generic", [hal.In, Constant(None)], generic=True)
    for _, align, number in itertools.product(range(2), (True, False), (1.0, np.float64(1))):
        hal.dispatch(kernel, 1, np.zeros(2, np.dtype("i4,i4", align=align)), number)
    assert seen == [[(each, 1), (8, ndim)] for each in (4, 1) for ndim in (None, 0)]
