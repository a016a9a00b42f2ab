"""@hal.kernel and @hal.elementwise, against the same functions run by Python on NumPy values."""

import itertools
import math
import pickle

import numpy as np
import pytest

import hal
from hal import In, InOut, Out

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.usefixtures("low_share_cost")


def noise(shape, dtype=np.float32):
    return (100 * np.random.default_rng(0).random(shape)).astype(dtype)


@hal.kernel
def blur(i, out: Out[np.float32], x: In[np.float32]):
    out[i] = (x[i] + x[i + 1] + x[i + 2]) / 3


@hal.elementwise
def saxpy(y, x, a):
    return y + a * x


@pytest.mark.parametrize("count", [0, 1, 63, 1000, 100_003])
def test_kernel_keeps_numpys_precision(count):
    x, out = noise(count + 2), np.zeros(count, np.float32)
    hal.dispatch(blur, count, out, x)
    assert np.array_equal(out, (x[:-2] + x[1:-1] + x[2:]) / 3)


def test_operands_of_every_kind():
    x = noise(202)
    expected = (x[:-2] + x[1:-1] + x[2:]) / 3
    buffer = hal.device().allocator.allocate(800)
    hal.dispatch(blur, 200, buffer, x.tobytes())
    assert buffer.read() == expected.tobytes()
    packed = np.zeros(200, "u1,f4")
    wide = np.zeros(400, np.float32)
    for out in (packed["f1"], wide[::-2], x[2:]):
        hal.dispatch(blur, 200, out, x)
        assert np.array_equal(out, expected)
    assert not packed["f0"].any()
    assert not wide[::2].any()


def test_three_indices_and_inferred_types():
    @hal.kernel
    def outer(i, j, k, out: InOut, x: In, scale, flip: bool):
        out[i, j, k] += scale * (x[k, i] if flip else x[i, k]) + j

    x, out = noise((70, 5), np.int16), np.ones((6, 3, 70))
    hal.dispatch(outer, (5, 3, 70), out, x, 0.5, True)
    assert np.array_equal(out[:5], 1 + 0.5 * x.T[:, None] + np.arange(3)[:, None])
    assert (out[5] == 1).all()
    with pytest.raises(hal.InvalidArgumentError, match="2 dimensions, and outer takes 3 indices"):
        hal.dispatch(outer, (5, 3), out, x, 0.5, True)
    with pytest.raises(TypeError, match="scale must be a number"):
        hal.dispatch(outer, (5, 3, 70), out, x, x, True)


def test_grid_from_memory():
    x, out = np.ones(12, np.float32), np.zeros(10, np.float32)
    hal.dispatch(blur, np.array([4, 1, 1], np.uint32), out, x)
    assert out.tolist() == [1] * 4 + [0] * 6
    with pytest.raises(hal.ExecutionError, match="size 2 along axis 1"):
        hal.dispatch(blur, np.array([4, 2, 1], np.uint32), out, x)


@hal.kernel
def affine(i, j, out: Out[np.int64], x: In[np.int64], a: int, b: np.int32):
    out[i, j] = x[i - 1, a * j + b]


@hal.kernel
def guarded(i, j, out: Out[np.int64], x: In[np.int64], a: int, b: np.int32):
    rows, columns = x.shape
    for step in range(-a, b):
        if 0 <= j + step < columns:
            out[i, j] += x[min(i + 1, rows - 1), j + step]


@hal.kernel
def divided(i, j, out: Out[np.int64], x: In[np.int64], a: int, b: np.int32):
    out[i, j] = x[(i + b) % len(x), (j - a) // 2] + x[-1, max(-j, b)] + x[0, x.size - j - 130]


@pytest.mark.parametrize("kernel", [affine, guarded, divided], ids=lambda kernel: kernel.name)
def test_indices_behave_as_in_python(kernel):
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(150):
        x = rng.integers(1, 1000, (4, rng.integers(28, 45)))
        grid = rng.integers(1, 5).item(), rng.integers(1, 40).item()
        a, b = rng.integers(-2, 3).item(), rng.integers(-30, 30).item()
        out, expected = np.zeros((2, 4, 36), np.int64)
        try:
            for i, j in itertools.product(*map(range, grid)):
                kernel(i, j, expected, x, a, b)
        except IndexError:
            outcomes.add("error")
            with pytest.raises(hal.OutOfRangeError, match="out of bounds at item"):
                hal.dispatch(kernel, grid, out[:, :], x, a, b)
        else:
            outcomes.add("result")
            hal.dispatch(kernel, grid, out, x, a, b)
            assert np.array_equal(out, expected)
    assert outcomes == {"error", "result"}


def test_an_index_that_overflows_is_an_error():
    with pytest.raises(hal.OutOfRangeError):
        hal.dispatch(affine, (1, 5), np.zeros((1, 5), int), np.zeros((1, 5), int), 2**62, 0)


def test_a_bad_index_writes_nothing_outside():
    whole = np.zeros(300, np.float32)
    with pytest.raises(IndexError, match="at item"):
        hal.dispatch(blur, 200, whole[:100], np.ones(202, np.float32))
    assert not whole[100:].any()


def test_atomic_add():
    @hal.kernel
    def histogram(i, counts: InOut[np.int32], total: InOut[np.float64], x: In[np.int64]):
        hal.atomic_add(counts, x[i], 1)
        hal.atomic_add(total, (0, -1), x[i])

    x, counts, total = noise(200_000, np.int64), np.zeros(100, np.int32), np.zeros((1, 2))
    hal.dispatch(histogram, len(x), counts, total, x)
    assert np.array_equal(counts, np.bincount(x))
    assert total.tolist() == [[0, x.sum()]]
    with pytest.raises(hal.OutOfRangeError):
        hal.dispatch(histogram, len(x), counts[:99], total, x)


def assign(i, x: In):
    x[i] = 1


def assign_through_view(i, x: In):
    x[i:][:1] = 1


def add_atomically(i, x: In):
    hal.atomic_add(x, i, 1)


def fill(i, x: In):
    x.fill(1)


def add_in_place(i, x: In):
    x += 1


def as_ufunc_output(i, x: In):
    np.add(x, 1, x)


def assign_flat(i, x: In):
    x.flat[i] = 1


def sort(i, x: In):
    x.sort()


@pytest.mark.parametrize(
    "function",
    [
        assign,
        assign_through_view,
        add_atomically,
        fill,
        add_in_place,
        as_ufunc_output,
        assign_flat,
        sort,
    ],
)
def test_writing_to_an_input_does_not_compile(function):
    with pytest.raises(TypeError, match="does not compile"):
        hal.dispatch(hal.kernel(function), 1, np.zeros(3))


def test_exceptions_fail_the_command():
    @numba.njit
    def require_small(value):
        if value > 5:
            raise OverflowError("too large:", value)

    @hal.kernel
    def check(i, x: In[np.int64]):
        if x[i] < 0:
            raise ValueError('a "negative" \\ 100%s é')
        if x[i] == 4:
            raise ValueError("four", i)
        require_small(np.full(3, x[i]).max())

    message = r'ValueError: a "negative" \\ 100%s é \(test_functions.py, line \d+\) at item 1'
    with pytest.raises(hal.ExecutionError, match=message):
        hal.dispatch(check, 3, np.array([0, -1, 0]))
    with pytest.raises(hal.ExecutionError, match="OverflowError: too large"):
        hal.dispatch(check, 3, np.array([0, 0, 9]))
    hal.dispatch(check, 3, np.arange(3))


def test_print_in_a_kernel(capsys):
    @hal.kernel
    def show(i, x: In):
        print("item", x[i])

    hal.dispatch(show, 1, np.array([7]))
    assert capsys.readouterr().out == "item 7\n"


def test_bad_definitions():
    def no_index(out: Out): ...

    def no_array(i, j): ...

    def rest(i, out: Out, *others): ...

    def returns(i, x: In):
        return x[i]

    for function, message in [(no_index, "index"), (no_array, "no array"), (rest, "positional")]:
        with pytest.raises(TypeError, match=message):
            hal.kernel(function)
    with pytest.raises(TypeError, match="Python function"):
        hal.elementwise(np.add)
    with pytest.raises(TypeError, match="returns a value"):
        hal.dispatch(hal.kernel(returns), 1, np.zeros(1))
    with pytest.raises(TypeError, match="float16"):
        hal.dispatch(hal.kernel(returns), 1, np.zeros(1, np.float16))
    with pytest.raises(TypeError, match="must take scalars"):
        hal.apply(hal.elementwise(lambda x: None), np.zeros(1))
    with pytest.raises(TypeError, match="use apply"):
        hal.dispatch(saxpy, 1)


@pytest.mark.parametrize("count", [1, 70, 10_001])
@pytest.mark.parametrize("forms", [*itertools.product(["array", "scalar", "strided"], repeat=3)])
def test_elementwise_operands(forms, count):
    data = noise((3, 2 * count))
    pick = {"array": np.s_[:count], "scalar": 0, "strided": np.s_[::-2]}
    y, x, a = (row[pick[form]] for row, form in zip(data, forms, strict=True))
    expected = np.broadcast_to(y + a * x, count)
    out = np.zeros(count, np.float32) if forms[0] == "scalar" else y
    hal.apply(saxpy, y, x, a, out=out)
    assert np.array_equal(out, expected)


def test_python_numbers_are_weak():
    x = noise(100)
    for a in (2, 0.1, 1j):
        result, expected = hal.apply(saxpy, x, x, a), x + a * x
        assert result.dtype == expected.dtype
        assert np.array_equal(result, expected)
    curve = hal.elementwise(lambda x, n: max(x * (2 * math.pi), 50) ** 2 / (1 << n > 0) * -0.1)
    expected = np.maximum(x * (2 * math.pi), 50) ** 2 * -0.1
    assert np.array_equal(hal.apply(curve, x, 3).astype(np.float32), expected)


def test_several_outputs_in_place_and_declared_types():
    @hal.elementwise
    def exchange(a, b: np.uint8) -> tuple[np.uint8, np.uint8, bool]:
        return b, a + 1, a > b

    a, b = noise((2, 1000), np.uint8)
    expected = b.copy(), a + 1, a > b
    results = hal.apply(exchange, a, b, out=(a, b, None))
    assert all(map(np.array_equal, results, expected))
    assert results[2].dtype == bool


def test_elementwise_functions_call_each_other_and_may_raise():
    @hal.elementwise
    def twice(x):
        if x < 0:
            raise ValueError("negative")
        return saxpy(x, x, x)

    x = noise(50)
    assert np.array_equal(hal.apply(twice, x), x + x * x)
    with pytest.raises(hal.ExecutionError, match="ValueError: negative"):
        hal.apply(twice, -x)


def test_pickle_by_name():
    assert pickle.loads(pickle.dumps(blur)) is blur
    assert pickle.loads(pickle.dumps(saxpy)) is saxpy


def test_pickle_by_value(run_script):
    run_script("""
        from __future__ import annotations
        import pickle, numpy as np, hal

        def make(step, dtype):
            @hal.kernel
            def count(i, out: hal.Out[dtype]):
                out[i] = twice(i) + step
            return count

        twice = hal.elementwise(lambda x: 2 * x)
        with open("functions", "wb") as file:
            pickle.dump((make(5, np.int16), twice), file)
    """)
    run_script("""
        import pickle, numpy as np, hal

        with open("functions", "rb") as file:
            count, twice = pickle.load(file)
        out = np.zeros(3, np.int16)
        hal.dispatch(count, 3, out)
        assert hal.apply(twice, out).tolist() == [10, 14, 18]
    """)


def test_flat_indices_are_checked():
    @hal.kernel
    def reverse(i, out: Out, x: In):
        out.flat[i] = x.flat[-1 - i]

    x, guarded = np.arange(6.0).reshape(3, 2).T, np.zeros((3, 3))
    hal.dispatch(reverse, 6, guarded[:2], x)
    assert guarded[:2].ravel().tolist() == x.ravel()[::-1].tolist()
    for out, source in (guarded[:2], np.ones((3, 3)).T), (np.ones((3, 3)), x):
        with pytest.raises(IndexError):
            hal.dispatch(reverse, 7, out, source)
    assert not guarded[2].any()


@pytest.mark.parametrize("signature", [None, "void(float64[::1], int64)"])
def test_numba_helpers_check_their_indices(signature):
    @numba.njit(signature)
    def put(out, i):
        out[i] = 1

    @numba.njit
    def put_after(out, i, steps):
        if not steps:
            put(out, i)
            return 0
        return put_after(out, i + 1, steps - 1)

    @hal.kernel
    def mark(i, out: Out, steps):
        put_after(out, i, steps)

    guarded = np.zeros(8)
    hal.dispatch(mark, 2, guarded[:4], 2)
    with pytest.raises(IndexError):
        hal.dispatch(mark, 4, guarded[:4], 2)
    assert guarded.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


def test_functions_run_on_the_workers_of_a_dask_cluster(run_script):
    pytest.importorskip("distributed")
    source = """
        import numpy as np, hal
        from distributed import Client, LocalCluster

        @hal.elementwise
        def square(x):
            return x * x

        @hal.kernel
        def total(i, sums: hal.InOut, x: hal.In):
            hal.atomic_add(sums, 0, square(x[i]))

        def reduce(kernel, x):
            hal.dispatch(kernel, len(x), sums := np.zeros(1, int), x)
            return sums[0]

        if __name__ == "__main__":
            local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0")
            with LocalCluster(n_workers=1, **local) as cluster, Client(cluster) as client:
                squares = client.submit(hal.apply, square, np.arange(3))
                assert client.submit(reduce, total, squares).result() == 17
    """
    run_script(source, timeout=110)


def test_annotations_may_be_type_aliases():
    type Index = int
    type Real = np.float32
    type Source[Item] = hal.In[Item]
    type Target = hal.Out[Real]
    type Pair = tuple[Real, np.int8]

    @hal.kernel
    def scale(i: Index, x: Source[Real], out: Target, factor: Real):
        out[i] = x[i] * factor

    @hal.elementwise
    def twice(x: Real) -> Pair:
        return x, x

    x, out = np.arange(3, dtype=np.float32), np.zeros(3, np.float32)
    hal.dispatch(scale, 3, x, out, 2)
    assert out.tolist() == [0, 2, 4]
    with pytest.raises(TypeError, match="float32"):
        hal.dispatch(scale, 3, np.zeros(3), out, 2)
    assert [each.dtype for each in hal.apply(twice, x)] == [np.float32, np.int8]


def test_a_generic_alias_takes_its_arguments_in_the_order_declared():
    type Swapped[First, Second] = tuple[Second, First]
    type Same[Item] = Item
    type Single[Unused] = np.float32

    @hal.elementwise
    def twice(x: Same[np.int16], y: Single[int]) -> Swapped[np.float64, np.int8]:
        return x, y

    first, second = hal.apply(twice, np.int16([3]), np.float32([1.5]))
    assert (first.dtype, second.dtype) == (np.int8, np.float64)
    assert (first[0], second[0]) == (3, 1.5)
