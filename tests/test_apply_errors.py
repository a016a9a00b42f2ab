"""What np.errstate hears from hal.apply, against what it hears from NumPy."""

import numpy as np
import pytest

import hal

pytestmark = pytest.mark.usefixtures("low_share_cost")


class Listener(list):
    def __call__(self, kind, flags):
        self.append((kind, flags))

    def write(self, message):
        self.append(message)


def heard(work, settings):
    listener = Listener()
    try:
        with np.errstate(all="ignore", call=listener, **settings):
            work()
    except (FloatingPointError, hal.ExecutionError) as error:
        listener.append(str(error.__cause__ or error))
    return listener


def quotients(count):
    """Return operands whose quotients are invalid, underflow, overflow and divide by zero."""
    top, bottom = np.ones((2, count))
    places = np.linspace(0, count - 1, 4).astype(int)
    top[places], bottom[places] = [0, 1e-300, 1e300, 1], [0, 1e300, 1e-300, 0]
    return top, bottom, np.empty(count)


SETTINGS = [
    {"divide": "call"},
    {"invalid": "call", "over": "call"},
    {"under": "log", "divide": "log"},
    {"divide": "raise", "invalid": "raise"},
    {"divide": "call", "over": "raise", "invalid": "call"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("count", [4, 100_000])
def test_callbacks_and_logs_hear_what_numpy_tells_them(count, settings):
    x, y, out = quotients(count)

    def twice(apply):
        apply(np.divide, x, y, out=out)
        apply(np.divide, y, x, out=out)

    def with_numpy(ufunc, *inputs, out):
        ufunc(*inputs, out=out)

    def recorded(repeat, padding=0):
        with hal.device().command_buffer() as cb:
            for _ in range(padding):
                cb.apply(np.positive, x, out=out)
            twice(cb.apply)
        cb.run(repeat=repeat)

    def queued():
        with hal.device().queue() as queue:
            twice(queue.apply)
            queue.synchronize()

    expected = heard(lambda: twice(with_numpy), settings)
    assert expected
    for _ in range(3):
        assert heard(lambda: twice(hal.apply), settings) == expected
    assert heard(queued, settings) == expected
    assert heard(lambda: recorded(1, padding=70), settings) == expected
    repeated = heard(lambda: [twice(with_numpy) for _ in range(3)], settings)
    assert heard(lambda: recorded(3), settings) == repeated


def test_a_repeated_run_warns_once():
    with hal.device().command_buffer() as cb:
        cb.apply(np.log, np.zeros(9), out=np.empty(9))
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        cb.run(repeat=1000)
    assert len(caught) == 1


@pytest.mark.parametrize("count", [3, 5000, 100_000])
@pytest.mark.parametrize("ufunc", [np.absolute, np.negative, np.maximum])
def test_a_cast_is_checked_though_the_loop_clears_the_flags(ufunc, count):
    x = np.ones(count)
    x[0] = 1e300
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        hal.apply(ufunc, *[x] * ufunc.nin, out=np.empty(count, np.float32))


def test_a_cast_is_checked_though_the_loop_declares_no_errors():
    words, out = np.array([b"a" * 9, b"a" * 70_000]), np.empty(2, np.float16)
    with np.errstate(all="raise"):
        assert hal.apply(np.strings.str_len, words[:1], out=out[:1]) == 9
        with pytest.raises(FloatingPointError, match="overflow"):
            hal.apply(np.strings.str_len, words, out=out)


@pytest.mark.parametrize("count", [3, 100_000])
def test_a_compiled_function_is_checked_in_its_casts_alone(count):
    pytest.importorskip("numba")

    @hal.elementwise
    def inverse(x):
        return 1 / x

    x, out = np.zeros(count), np.empty(count, np.float32)
    with np.errstate(all="raise"):
        assert (hal.apply(inverse, x, out=out) == np.inf).all()
        x[-1] = 1e-300
        with pytest.raises(FloatingPointError, match="overflow encountered in inverse"):
            hal.apply(inverse, x, out=out)


CHECK = """
    import hal
    x = np.zeros(100_000)
    for action in "ignore", "raise", "ignore", "raise":
        for part in x, x[:3]:
            with np.errstate(divide=action):
                try:
                    assert hal.apply(np.log, part)[-1] == -np.inf and action == "ignore"
                except FloatingPointError:
                    assert action == "raise"
"""


def test_numpys_private_names_are_not_needed(run_script):
    start = """
    import sys, numpy as np
    del np._core.umath._extobj_contextvar, np._core._multiarray_umath._extobj_contextvar
    del np._core.umath, sys.modules["numpy._core.umath"]
    """
    run_script(start + CHECK)


def test_errstate_is_followed_if_its_context_variable_is_not_found(run_script):
    start = """
    import contextvars, numpy as np
    contextvars.copy_context = contextvars.Context
    """
    run_script(start + CHECK)


def test_a_numpy_that_lends_no_loops_is_named(run_script):
    source = """
    import ctypes, gc, numpy as np
    del gc.get_referents(np.ufunc.__dict__)[0]["_get_strided_loop"]
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(np.ufunc))  # its cache would keep the method
    import hal
    assert hal.clone(np.ones(3)).all()
    hal.apply(np.negative, np.ones(3))
    """
    assert "apply needs ufunc._get_strided_loop" in run_script(source, returncode=1).stderr
