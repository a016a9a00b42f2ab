"""Loops that others wrote: those that take liberties, are not reentrant, or read thread state."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hal
from hal.kernels.ufunc_traits import traits_of

pytestmark = pytest.mark.usefixtures("low_share_cost")


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    folders = sysconfig.get_path("include"), np.get_include(), hal.get_include()
    if not shutil.which("cc") or not Path(folders[0], "Python.h").exists():
        pytest.skip("needs a C compiler and Python's headers")
    path = tmp_path_factory.mktemp("ufuncs") / "careless_ufuncs.so"
    source = Path(__file__).with_name("careless_ufuncs.c")
    flags = [f"-I{folder}" for folder in folders]
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", path], check=True)
    module = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(path.stem, path)
    )
    module.__spec__.loader.exec_module(module)
    return module


def now(function, x, out):
    hal.apply(function, x, out=out)


def record(function, x, out):
    with hal.device().command_buffer() as cb:
        cb.apply(np.positive, cb.apply(function, cb.apply(np.positive, x)), out=out)
    return cb


def in_a_chain(function, x, out):
    record(function, x, out).run()


def queued(function, x, out):
    hal.device().queue().apply(function, x, out=out).wait()


def submitted(function, x, out):
    hal.device().queue().submit(record(function, x, out)).wait()


WAYS = [now, in_a_chain, queued, submitted]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shape", [(3000, 9), (100, 300), (3, 9000)], ids=str)
@pytest.mark.parametrize(
    "name", ["advancing", "advancing_kernel", "with_scratch", "ignoring_steps", "writing_first"]
)
def test_careless_loops(careless, name, shape, way):
    if name == "advancing_kernel":
        layout = {name: "in float64, out float64"}
        function = hal.device().load_executable(careless.__file__, layout=layout, elementwise=True)
        function = function[name]
    else:
        function = getattr(careless, name)
    whole = np.random.default_rng(0).random((*shape, 2)).astype(np.float32).astype(float)
    x = whole[:, 1:, 0]
    for dtype in np.float64, np.float32:
        for source in x, x.T, np.broadcast_to(x[0], x.shape), np.broadcast_to(x[:, :1], x.shape):
            out = np.zeros((source.shape[0], source.shape[1] + 1), dtype)
            way(function, source, out[:, 1:])
            assert np.array_equal(out[:, 1:], 2 * source) and not out[:, 0].any()
    expected = 2 * x
    way(function, x, x)
    assert np.array_equal(x, expected)


def test_unknown_loops_run_one_at_a_time(careless):
    functions = [careless.with_scratch, careless.with_same_scratch] * 2
    inputs = np.random.default_rng(1).random((4, 100_000))

    def work(way, function, x):
        out = np.zeros_like(x)
        for _ in range(5):
            way(function, x, out)
            assert np.array_equal(out, 2 * x)
            for _ in range(10):
                assert np.array_equal(hal.apply(function, x[:40]), 2 * x[:40])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, WAYS, functions, inputs))
    outs = np.zeros_like(inputs)
    with hal.device().command_buffer() as cb:
        for function, x, out in zip(functions, inputs, outs, strict=True):
            cb.apply(function, x, out=out)
    cb.run(repeat=3)
    assert np.array_equal(outs, 2 * inputs)


def test_an_unknown_loop_warns_at_the_callers_line_and_may_call_back(careless):
    x = np.ones(100_000)
    with pytest.warns(UserWarning, match="from the loop") as caught:
        hal.apply(careless.warning, x)
    assert {each.filename for each in caught} == {__file__}
    nested = []
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda *_: nested.append(hal.apply(careless.advancing, x)[-1])
        hal.apply(careless.warning, x)
        assert set(nested) == {2}
        warnings.simplefilter("error")
        with pytest.raises(hal.ExecutionError, match="from the loop"):
            queued(careless.warning, x, x.copy())
        for _ in range(3):
            with pytest.raises(UserWarning, match="from the loop"):
                hal.apply(careless.warning, x[:3])


def test_a_fork_while_another_thread_is_in_an_unknown_loop(careless, run_script):
    run_script(
        """
        import os, signal, socket, sys, threading
        import numpy as np, hal
        sys.path.append(sys.argv[1])
        import careless_ufuncs

        here, there = socket.socketpair()
        arguments = careless_ufuncs.blocking, float(there.fileno())
        threading.Thread(target=hal.apply, args=arguments).start()
        here.recv(1)
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(int(hal.apply(careless_ufuncs.advancing, np.ones(9)).sum() != 18))
        here.send(b"x")
        assert os.wait()[1] == 0
        """,
        Path(careless.__file__).parent,
    )


def test_a_ufunc_that_writes_to_an_input_is_refused(careless):
    with pytest.raises(TypeError, match="writes to its input 0"):
        hal.apply(careless.updating_its_input, np.ones(3))


def test_tested_libraries_keep_every_core():
    special = pytest.importorskip("scipy.special")
    bfloat16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    floats = (np.dtype(float),) * 2
    ufuncs = [f for module in (np, np.strings, special) for f in vars(module).values()]
    assert not [f for f in ufuncs if isinstance(f, np.ufunc) and traits_of(f, floats).is_serial]
    assert not traits_of(np.exp, (bfloat16, bfloat16)).is_serial


@pytest.mark.unsanitized
@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_numba(layer, run_script):
    pytest.importorskip("numba")
    pytest.importorskip(
        f"numba.np.ufunc.{layer}{'' if layer == 'workqueue' else 'pool'}", exc_type=ImportError
    )
    run_script(
        """
        from concurrent.futures import ThreadPoolExecutor
        import numba, numpy as np, hal
        from hal.kernels.ufunc_traits import traits_of

        @numba.njit(parallel=True)
        def doubled(x):
            total = 0.0
            for _ in numba.prange(2):
                total += x
            return total

        parallel = numba.vectorize(["f8(f8)"], target="parallel")(lambda x: 2 * x)
        nesting = numba.vectorize(["f8(f8)"])(lambda x: doubled(x))
        plain = numba.vectorize(["f8(f8)"])(lambda x: 2 * x)
        assert not traits_of(plain.ufunc, (np.dtype("f8"),) * 2).is_serial

        def work(function, count):
            x, queue = np.arange(count * 3.0).reshape(3, -1), hal.device().queue()
            out = np.zeros_like(x)
            with hal.device().command_buffer() as cb:
                for row, result in zip(x, out):
                    cb.apply(function, row, out=result)
            for _ in range(3):
                events = queue.apply(function, x[:, 1:]), queue.submit(cb)
                assert np.array_equal(hal.apply(function, x), 2 * x)
                assert np.array_equal(events[0].result(), 2 * x[:, 1:])
                queue.synchronize()
                assert np.array_equal(out, 2 * x)

        with ThreadPoolExecutor(4) as threads:
            functions = parallel, parallel, nesting.ufunc, plain.ufunc
            list(threads.map(work, functions, (30_000, 4, 40, 30_000)))

        add_to = numba.guvectorize(["f8, f8[:]"], "()->()")(lambda x, out: out.fill(out[0] + x))
        totals = np.ones((300, 50))[:, 1::2]
        assert (hal.apply(add_to.ufunc, totals + 1, out=totals) == 3).all()

        seed = numba.njit(lambda: np.random.seed(1))
        noisy = numba.vectorize(["f8(f8)"])(lambda x: x + np.random.random())
        seed()
        expected = noisy(np.zeros(200_000))
        seed()
        assert np.array_equal(hal.apply(noisy.ufunc, np.zeros(200_000)), expected)
        """,
        env={
            "NUMBA_THREADING_LAYER": layer,
            "NUMBA_NUM_THREADS": "2",
            "OMP_WAIT_POLICY": "passive",
        },
    )


@pytest.fixture
def special():
    return pytest.importorskip("scipy.special")


def with_pole(count, place):
    x = np.full(count, 1.5)
    x[place] = 0
    return x


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [2, 30_000])
def test_special_errstate_reaches_every_thread_and_stays_on_none(special, way, count):
    before = special.geterr()
    for place in 0, count // 2, count * 3 // 4, -1:
        x, out = with_pole(count, place), np.empty(count)
        with special.errstate(all="raise"):
            way(special.gammaln, x + 1, out)
            with pytest.raises((special.SpecialFunctionError, hal.ExecutionError), match="singul"):
                way(special.gammaln, x, out)
        way(special.gammaln, np.zeros(count), out)
        assert (out == np.inf).all() and special.geterr() == before


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [2, 30_000])
def test_special_errstate_warns_once_for_each_error(special, way, count):
    if way is submitted and getattr(sys.flags, "context_aware_warnings", False):
        pytest.skip("a recording does not carry the filters of a context")
    x, out = with_pole(count, [0, -1]), np.empty(count)
    with special.errstate(singular="warn"), pytest.warns(special.SpecialFunctionWarning) as seen:
        way(special.gammaln, x, out)
    assert len(seen) == 2
    assert way is not now or {each.filename for each in seen} == {__file__}


@pytest.mark.parametrize("count", [2, 30_000])
def test_a_recording_keeps_the_special_errstate_that_it_was_made_under(special, count):
    x, out = with_pole(count, 0), np.empty(count)
    lenient = record(special.gammaln, x, out)
    with special.errstate(all="raise"):
        strict = record(special.gammaln, x, out)
        lenient.run()
        assert special.geterr()["singular"] == "raise"
    with pytest.raises(hal.ExecutionError, match="singularity"):
        strict.run()
    assert special.geterr()["singular"] == "ignore"


def test_queued_work_keeps_the_special_errstate_of_its_call(special):
    gate, x = hal.device().user_event(), with_pole(30_000, -1)
    before = special.seterr(singular="raise")
    try:
        event = hal.device().queue().apply(special.gammaln, x, wait=[gate])
    finally:
        special.seterr(**before)
    threading.Thread(target=gate.complete).start()
    assert isinstance(event.exception().__cause__, special.SpecialFunctionError)


def test_scipy_is_not_blamed_for_the_flags_of_other_work(special):
    x = np.full(30_000, 100.0)
    with np.errstate(all="ignore"), special.errstate(all="raise"):
        hal.apply(np.multiply, x, 1e308)
        assert (hal.apply(special.gamma, x, out=np.empty(x.shape, "f4")) == np.inf).all()


def test_a_warning_from_a_loop_meets_the_callers_filters_on_every_thread(special):
    """Free-threaded Python keeps filters in a context, which hal's threads do not share."""
    orders = np.ones(30_000)
    orders[-1] = 1.5
    with pytest.warns(RuntimeWarning, match="truncated"):
        hal.apply(special.kn, orders, 2.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        event = hal.device().queue().apply(special.kn, orders, 2.0)
        assert isinstance(event.exception().__cause__, RuntimeWarning)
