"""Each call sees the globals as they are at that call, whatever numba's settings and threads do."""

import random
import sys
import types

import numpy as np
import pytest

import hal

numba = pytest.importorskip("numba")

X = np.arange(3)


def define(text, **values):
    """Return a lambda, and its globals."""
    return eval(text, values), values


def by_global():
    function, values = define("lambda x: x + n", n=1)
    return function, lambda n: values.update(n=n)


def by_closure():
    n = 1

    def change(new):
        nonlocal n
        n = new

    return lambda x: x + n, change


def by_module():
    outer, inner = types.ModuleType("outer"), types.ModuleType("inner")
    outer.inner, inner.n = inner, 1
    return lambda x: x + outer.inner.n, lambda n: setattr(inner, "n", n)


def by_lazy_package():
    package, inner = types.ModuleType("package"), types.ModuleType("inner")

    def load(name):  # as SciPy's does
        return vars(package).setdefault(name, inner) if name == "inner" else getattr(types, name)

    package.__getattr__, package.__file__, inner.n = load, "package.py", 1
    return lambda x: x + package.inner.n, lambda n: setattr(inner, "n", n)


def by_toolchain():
    module = types.ModuleType("numpy.patched")
    module.n = 1
    return lambda x: x + module.n, lambda n: setattr(module, "n", n)


def by_array(array):
    array[...] = 1
    view = array.view()
    view.flags.writeable = False
    tables = (view,)
    return lambda x: x + tables[0][-1, -1], lambda n: array.__setitem__((-1, -1), n)


def by_record():
    records = np.ones(2, [("n", int)])
    record = records[1]
    return lambda x: x + record["n"], lambda n: records.__setitem__(1, n)


def by_helper(decorate):
    function, change = by_global()
    helper = decorate(function)
    helper(1)  # numba would keep what it sees now
    return lambda x: helper(x), change


def by_code():
    helper = define("lambda x: x + 1")[0]
    return lambda x: helper(x), lambda n: setattr(
        helper, "__code__", define(f"lambda x: x + {n}")[0].__code__
    )


def by_builtin():
    function, values = define("lambda x: x + abs(1)")
    return function, lambda n: values.update(abs=lambda _: n)


SOURCES = {
    "global": by_global,
    "closure": by_closure,
    "module": by_module,
    "lazy package": by_lazy_package,
    "module of the toolchain": by_toolchain,
    "array": lambda: by_array(np.empty((2, 3), int)),
    "large array": lambda: by_array(np.empty((400, 400), int, "F")),
    "strided array": lambda: by_array(np.empty((4, 6), int)[::2, ::-3]),
    "record": by_record,
    "decorated helper": lambda: by_helper(hal.elementwise),
    "numba helper": lambda: by_helper(numba.njit),
    "jitable helper": lambda: by_helper(numba.extending.register_jitable),
    "code": by_code,
    "builtin": by_builtin,
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_change_is_seen_by_the_next_call(source):
    function, change = SOURCES[source]()
    compiled = hal.elementwise(function)
    for n in (1, 2, 1):
        if n != 1 or hal.apply(compiled, X)[0] != 1:
            change(n)
        for _ in range(2):  # the second takes the short way
            assert hal.apply(compiled, X).tolist() == [n, n + 1, n + 2]


def test_recorded_and_queued_calls_keep_the_values_of_their_call():
    table, gain = np.ones(3), 1

    @hal.elementwise
    def look_up(x):
        return gain * table[x]

    @hal.kernel
    def fill(i, out: hal.Out):
        out[i] = look_up(i)

    outs, gate, queue = np.zeros((6, 3)), hal.device().user_event(), hal.device().queue()
    with hal.device().command_buffer() as cb:
        cb.apply(look_up, X, out=outs[0])
        cb.dispatch(fill, 3, outs[1])
    events = [
        queue.apply(look_up, X, out=outs[2], wait=[gate]),
        queue.dispatch(fill, 3, outs[3], wait=[gate]),
    ]
    table[:], gain = 2, 3
    hal.apply(look_up, X, out=outs[4])
    hal.dispatch(fill, 3, outs[5])
    gate.complete()
    hal.wait_all(events)
    cb.run()
    assert outs.T.tolist() == [[1, 1, 1, 1, 6, 6]] * 3


@pytest.mark.skipif(not hasattr(types, "LazyImportType"), reason="needs lazy imports")
def test_lazy_imports_are_resolved(monkeypatch):
    module, values = types.ModuleType("lazy_constants"), {}
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("lazy from math import tau", vars(module))  # noqa: S102
    exec("lazy import lazy_constants\nlazy from numpy import square", values)  # noqa: S102
    function = hal.elementwise(eval("lambda x: square(x) + lazy_constants.tau", values))
    assert np.array_equal(hal.apply(function, X), X**2 + 2 * np.pi)
    values["square"] = np.negative
    assert np.array_equal(hal.apply(function, X), 2 * np.pi - X)


def test_a_table_may_be_the_output():
    table = np.arange(100_000)
    hal.apply(hal.elementwise(lambda x: table[-1 - x]), table.copy(), out=table)
    assert np.array_equal(table, np.arange(100_000)[::-1])


def test_an_array_that_is_read_for_its_shape_may_be_written():
    grid = np.zeros((2, 3))
    function, _ = define("lambda x: x + len(grid) + 10 * grid.shape[1]", grid=grid)
    helper = hal.elementwise(function)
    compiled = hal.elementwise(lambda x: helper(x) + 100 * grid.size)
    loop = compiled.resolve_loop((X.dtype,))
    grid += 1
    assert compiled.resolve_loop((X.dtype,)) is loop
    assert hal.apply(compiled, X)[0] == 632
    grid.resize((3, 1), refcheck=False)
    assert hal.apply(compiled, X)[0] == 313


def test_a_table_in_bytes_is_not_copied():
    table = np.frombuffer(np.arange(5.0).tobytes())
    look_up = hal.elementwise(lambda x: table[x] / 2)
    assert hal.apply(look_up, X).tolist() == [0, 0.5, 1]
    (copy,) = (copy for array, _, copy in look_up._snapshot.watch.readings if array is table)
    assert np.shares_memory(copy, table)


@pytest.mark.parametrize("step", [1, 2])
def test_unchanged_values_are_compiled_once(step):
    records = np.full(96, 255, np.uint8).view(np.dtype("u1,f8", align=True))[::step]  # with padding
    function, values = define("lambda x: records[x]['f0'] * gain", records=records, gain=2.0)
    look_up = hal.elementwise(function)
    assert hal.apply(look_up, X).tolist() == [510] * 3
    values["gain"] = values["gain"] + 0
    assert look_up._snapshot.watch.is_current()


def test_a_change_that_cannot_be_followed_is_refused():
    def stub(x): ...

    implementation, values = define("lambda x: lambda x: x + n", n=1)
    numba.extending.overload(stub)(implementation)
    compiled = hal.elementwise(lambda x: stub(x))
    assert hal.apply(compiled, X)[0] == 1
    values["n"] = 2
    with pytest.raises(TypeError, match="overload of stub has changed"):
        hal.apply(compiled, X)
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: 1 if name == "n" else getattr(None, name + "_")
    with pytest.raises(TypeError, match=r"lazy\.n is computed on demand"):
        hal.apply(hal.elementwise(lambda x: x + lazy.n), X)


def test_random_numbers_are_refused():
    draw = numba.njit(lambda: np.random.normal())
    for function in (lambda x: np.random.rand(), lambda x: random.randint(0, x), lambda x: draw()):
        with pytest.raises(TypeError, match="which thread runs which item"):
            hal.apply(hal.elementwise(function), X)


def test_numbas_settings_change_nothing(run_script, tmp_path):
    source = """
        import numba, numpy as np, hal

        pick = numba.njit(lambda x, i: x[i])
        twice = hal.elementwise(lambda x: 2 * x * int(np.sqrt(x >= 0)))

        @hal.kernel
        def total(i, out: hal.InOut, x: hal.In, rows: hal.In, columns: hal.In):
            hal.atomic_add(out, 0, twice(x[rows[i]]) + pick(x, columns[i]))

        out, x, good, bad = np.zeros(1, int), np.arange(8)[:4], np.arange(4), np.arange(1, 5)
        hal.dispatch(total, 4, out, x, good, good)
        assert out == 18
        for indices in (good, bad), (bad, good):
            try:
                hal.dispatch(total, 4, out, x, *indices)
            except IndexError:
                print("caught")
        print(numba.config.BOUNDSCHECK, numba.config.DISABLE_JIT)
    """
    cache, file = {"HAL_CACHE_DIR": str(tmp_path)}, tmp_path / ".numba_config.yaml"
    settings = {"BOUNDSCHECK": "0", "DISABLE_JIT": "1", "OPT": "0", "CPU_NAME": "generic"}
    settings = {f"NUMBA_{name}": value for name, value in settings.items()}
    assert run_script(source, env=cache | settings).stdout == "caught\ncaught\n0 1\n"
    pytest.importorskip("yaml")
    file.write_text("boundscheck: 0\ndebuginfo: 1\n")
    assert run_script(source, env=cache).stdout == "caught\ncaught\n0 0\n"


@pytest.mark.unsanitized
def test_a_child_forked_during_a_compilation_can_compile(run_script):
    source = """
        import os, signal, sys, threading, time, numpy as np, hal

        def compile_one(n):
            assert hal.apply(hal.elementwise(lambda x: x + n), np.arange(3))[0] == n

        def fork_during(target, has_begun):
            thread = threading.Thread(target=target)
            thread.start()
            while not has_begun():
                time.sleep(0.001)
            if not (child := os.fork()):
                signal.alarm(50)
                thread = threading.Thread(target=compile_one, args=[2])
                thread.start()
                thread.join()
                compile_one(3)
                os._exit(0)
            thread.join()
            assert os.waitpid(child, 0)[1] == 0

        fork_during(lambda: compile_one(1), lambda: "numba" in sys.modules)

        import numba
        begun = threading.Event()

        @numba.extending.overload(np.fix)
        def slowly(x):
            begun.set()
            time.sleep(0.2)
            return lambda x: x

        fork_during(lambda: numba.njit(lambda x: np.fix(x))(1), begun.is_set)
    """
    finished = run_script(
        source, env={"HAL_CACHE_DIR": "", "PYTHONWARNINGS": "ignore"}, timeout=110
    )
    assert not finished.stderr
