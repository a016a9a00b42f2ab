"""hal.empty, zeros, full and clone against NumPy's."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import hal

DTYPES = [None, float, "u1", ">i4", np.complex64, "M8[ns]", "S", "U3", "V0", "i1,f8", "(2,3)f4"]
SHAPES = [0, 5, (), (3, 0, 2), (2, 3), [4, 1, 2], np.int8(3), np.array([2, 2]), range(1, 4)]


def assert_like(array, expected):
    assert type(array) is np.ndarray
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    assert array.flags.c_contiguous == expected.flags.c_contiguous
    assert array.flags.f_contiguous == expected.flags.f_contiguous
    assert array.flags.writeable
    assert array.ctypes.data % 64 == 0


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", DTYPES)
def test_empty_and_zeros_match_numpy(dtype, order):
    for shape in SHAPES:
        expected = np.zeros(shape, dtype, order)
        assert_like(hal.empty(shape, dtype, order), expected)
        zeros = hal.zeros(shape, dtype, order)
        assert_like(zeros, expected)
        assert zeros.tobytes() == expected.tobytes()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (7, None),
        (1 << 63, None),
        (True, None),
        (-0.0, None),
        (2j, None),
        ("abc", None),
        (np.float16(1.5), None),
        (np.datetime64("2020-01-01"), None),
        ([1, 2, 3], None),
        ([[1], [2]], "f4"),
        (2.9, "i2"),
        (258, ">u2"),
    ],
)
def test_full_matches_numpy(value, dtype, order):
    array, expected = hal.full((2, 3), value, dtype, order), np.full((2, 3), value, dtype, order)
    assert_like(array, expected)
    assert array.tobytes() == expected.tobytes()


@given(st.data(), npst.array_shapes(min_dims=0, max_dims=4, min_side=0), st.sampled_from("CF"))
def test_clone_takes_any_layout(data, shape, order):
    dtype = data.draw(st.sampled_from(["u1", ">i2", "f4", "c16", "m8[s]", "S3"]))
    whole = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    source = np.asarray(whole[data.draw(npst.basic_indices(shape, allow_newaxis=True))])
    source = source.transpose(data.draw(st.permutations(range(source.ndim))))
    cloned = hal.clone(source, order)
    assert_like(cloned, source.copy(order))
    assert cloned.tobytes() == source.tobytes()
    assert not np.shares_memory(cloned, source)


def test_clone_takes_buffers_views_and_bytes(device):
    buffer = device.allocator.allocate(8)
    buffer.write(bytes(range(8)))
    assert hal.clone(buffer).tolist() == hal.clone(bytes(range(8))).tolist() == list(range(8))
    assert hal.clone(buffer.view("<u2", (2, 2))[1]).tolist() == [0x0504, 0x0706]


def test_a_view_keeps_its_memory_out_of_the_pool():
    view = memoryview(hal.full(1000, 3, np.uint8)[10:])
    gc.collect()
    others = [hal.zeros(1000, np.uint8) for _ in range(4)]
    assert bytes(view) == b"\3" * 990
    assert not np.any(others)


@pytest.mark.parametrize("shared", [False, True])
def test_an_array_can_be_made_writable_again(shared):
    array = hal.zeros(3, shared=shared)
    array.flags.writeable = False
    array.flags.writeable = True
    array += 1
    assert array.sum() == 3


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: hal.empty(-1), hal.OutOfRangeError),
        (lambda: hal.empty((2, -1)), hal.OutOfRangeError),
        (lambda: hal.empty(1 << 64), hal.OutOfRangeError),
        (lambda: hal.empty((1 << 32, 1 << 32)), hal.OutOfRangeError),
        (lambda: hal.empty((1,) * 65), hal.OutOfRangeError),
        (lambda: hal.zeros(1 << 50), hal.ResourceExhaustedError),
        (lambda: hal.empty(2.0), TypeError),
        (lambda: hal.empty(None), TypeError),
        (lambda: hal.empty(2, object), TypeError),
        (lambda: hal.empty(2, "T"), TypeError),
        (lambda: hal.empty(2, "nonsense"), TypeError),
        (lambda: hal.empty(2, order="K"), hal.InvalidArgumentError),
        (lambda: hal.full(2, None), TypeError),
        (lambda: hal.full(2, 300, "u1"), OverflowError),
        (lambda: hal.full(2, [1, 2, 3]), hal.InvalidArgumentError),
        (lambda: hal.clone([1, 2]), TypeError),
        (lambda: hal.clone(np.zeros(2, object)), TypeError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call()
