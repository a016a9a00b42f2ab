"""The disk cache of compiled functions, and the quality of the code in it."""

import gc
import platform
import re
import sys
import threading
import types

import numpy as np
import pytest

import hal

numba = pytest.importorskip("numba")

from hal.kernels.jit import frontend, linker

X = np.array([1.0])


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The optimized assembly of each function that is compiled, starting from an empty cache."""
    modules = []

    def emit_object(module, exported):
        content = linker.emit_object(module, exported)
        modules.append(str(module))
        return content

    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(frontend, "emit_object", emit_object)
    return modules


def run(function, **options):
    return hal.apply(hal.elementwise(**options)(function), X)[0]


def module_with(**values):
    module = types.ModuleType("settings")
    vars(module).update(values)
    return module


def with_global(text, value):
    return eval(text, {"given": value})


CHANGES = {
    "constant": lambda n: eval(f"lambda x: x + {n}"),
    "closure": lambda n: lambda x: x + n,
    "global": lambda n: with_global("lambda x: x + given", n),
    "inner": lambda n: with_global("lambda x: (lambda: x + given)()", n),
    "array": lambda n: with_global("lambda x: x + given[5000]", np.eye(1, 10_000, 5000)[0] * n),
    "module": lambda n: with_global("lambda x: x + given.n", module_with(n=n)),
    "passed module": lambda n: with_global(
        "lambda x: given.add(x, given)", module_with(add=numba.njit(lambda x, m: x + m.n), n=n)
    ),
    "helper": lambda n: with_global("lambda x: given(x)", numba.njit(lambda x: x + n)),
    "plain helper": lambda n: with_global("lambda x: given(x)", lambda x: x + n),
    "default": lambda n: with_global("lambda x: given(x)", lambda x, n=n: x + n),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_frozen_value_is_in_the_key(compiled, change):
    assert [run(CHANGES[change](n)) for n in (1, 2, 1, 2)] == [2, 3, 2, 3]
    assert len(compiled) == 2


def test_what_cannot_be_told_apart_is_not_stored(compiled, tmp_path):
    for n in (1, 2):
        helper = numba.vectorize(CHANGES["closure"](n))
        assert run(with_global("lambda x: given(x)", helper)) == 1 + n
    assert run(lambda x: x, cache=False) == 1
    assert not list(tmp_path.rglob("*.cached"))


def test_a_numpy_function_that_the_user_overloads_is_not_stored(compiled, tmp_path):
    numba.extending.overload(np.fix)(lambda x: lambda x: x + 5)
    assert run(lambda x: np.fix(x)) == 6
    assert not list(tmp_path.rglob("*.cached"))


def test_a_large_global_array_lives_as_long_as_recorded_code():
    function = with_global("lambda x: x + given[int(x)]", np.ones(200_000))
    look_up, out = hal.elementwise(function), np.zeros(1)
    with hal.device().command_buffer() as cb:
        cb.apply(look_up, X, out=out)
    function.__globals__["given"] = np.zeros(200_000)
    assert hal.apply(look_up, X) == 1
    gc.collect()
    cb.run()
    assert out == 2


def test_damaged_or_unusable_cache(compiled, tmp_path, monkeypatch):
    function = CHANGES["closure"](1)
    run(function)
    (path,) = tmp_path.rglob("*.cached")
    path.write_bytes(path.read_bytes()[:-9])
    assert (run(function), run(function), len(compiled)) == (2, 2, 2)
    monkeypatch.setenv("HAL_CACHE_DIR", str(path))  # a file, where a folder is needed
    assert run(function) == 2


def test_concurrent_writers(compiled):
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(run(CHANGES["closure"](1))))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    compiled.clear()
    assert [*results, run(CHANGES["closure"](1))] == [2] * 5
    assert not compiled


def test_another_process_needs_numba_only_for_its_runtime(run_script, tmp_path):
    source = """
        import sys, numpy as np, hal

        x = np.arange(3.0)
        assert hal.apply(hal.elementwise(lambda x: np.exp(x) > 2), x).tolist() == [0, 1, 1]
        print("numba" in sys.modules)
        assert hal.apply(hal.elementwise(lambda x: np.arange(x).sum()), x).tolist() == [0, 0, 1]
    """
    outputs = [run_script(source, env={"HAL_CACHE_DIR": str(tmp_path)}).stdout for _ in range(2)]
    assert outputs == ["True\n", "False\n"]


def test_without_numba_the_error_says_what_to_install(compiled, monkeypatch):
    monkeypatch.delitem(sys.modules, "hal.kernels.jit.build", raising=False)
    monkeypatch.setitem(sys.modules, "hal.kernels.jit.linker", None)
    with pytest.raises(ModuleNotFoundError) as caught:
        run(lambda x: x)
    assert "pip install numba" in caught.value.__notes__[0]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs may lack masked stores")
def test_checked_loops_are_vectorized(compiled):
    @hal.kernel
    def stencil(i, j, v: hal.Out[np.float32], u: hal.In[np.float32], reach: int):
        if j >= reach:
            v[i, j] = (u[i - 1, j] + u[i, j - reach]) / 2

    u = np.ones((4, 4), np.float32)
    hal.dispatch(stencil, u.shape, u.copy(), u, 1)
    hal.apply(hal.elementwise(lambda y, x, a: y + a * x), u, u, 2, out=u)
    lanes = 16 if "+avx512f" in linker.host_cpu()[1] else 8
    assert [f"fadd <{lanes} x float>" in module for module in compiled] == [True, True]
    assert "vector.memcheck" not in "".join(compiled)  # tests for overlap; in place they would fail


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs have other vectors")
def test_narrow_integers_and_python_ints_are_vectorized(compiled):
    @hal.kernel
    def shift(i, out: hal.Out[np.uint8], x: hal.In[np.uint8], start: np.int32, gain):
        for k in range(2):
            out[i] += x[i + (start + k)] * gain + k

    x = np.arange(100, dtype=np.uint8)
    hal.dispatch(shift, 90, out := np.zeros(90, np.uint8), x, 3, 7)
    assert np.array_equal(out, x[3:93] * 7 + x[4:94] * 7 + 1)
    hal.apply(hal.elementwise(lambda x, n: x * (n + 1) + n), x, 2)
    assert [bool(re.search(r"mul <\d+ x i8>", module)) for module in compiled] == [True, True]
    hal.apply(hal.elementwise(lambda x: np.int32(int(x) % 4) + x**6), X)
    assert "+avx512dq" not in linker.host_cpu()[1] or re.search(
        r"fptosi <\d+ x double>", compiled[2]
    )
