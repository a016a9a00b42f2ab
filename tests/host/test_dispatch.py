"""Dispatch on the host, seen from a kernel written against the calling convention itself."""

import ctypes
import gc
import signal
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hal
from hal.kernels import abi

pytestmark = pytest.mark.usefixtures("low_share_cost")


def load(layout):
    """Make a kernel of a function that takes the call, its box as slices, and int32 bindings."""

    def decorate(function):
        def run(pointer):
            call = pointer.contents
            box = tuple(map(slice, call.begin, call.end))
            arrays = [binding(call, index) for index in range(layout.count("int32 "))]
            return function(call, box, *arrays) or 0

        return hal.device().load_executable({"test": abi.FUNCTION(run)}, layout=layout)[0]

    return decorate


def binding(call, index):
    at = call.geometry[index]
    shape = call.geometry[at + 1 : at + 1 + call.geometry[at]]
    assert call.bindings[index] % 4 == 0
    memory = (ctypes.c_char * call.sizes[index]).from_address(call.bindings[index])
    return np.frombuffer(memory, np.int32).reshape(shape)


@load("inout int32 counts")
def visit(call, box, counts):
    counts[box[: counts.ndim]] += 1


@load("out int32 y, in int32 x, int64 step")
def shift(call, box, y, x):
    for index in range(box[0].start, box[0].stop):
        y.flat[index] = x.flat[index] + ctypes.c_int64.from_address(call.constants).value


@load("out int32 first, out int32 second")
def two_outputs(call, box, first, second):
    first[box[0]], second[box[0]] = 1, 2


def record(*arguments, **options):
    with hal.device().command_buffer() as cb:
        cb.dispatch(*arguments, **options)
    return cb


axes = st.lists(
    st.tuples(st.integers(0, 11), st.integers(0, 3), st.integers(1, 5)), min_size=1, max_size=3
)


@given(axes, st.booleans())
def test_each_item_runs_once(axes, grouped):
    grid, offset, workgroup = zip(*axes, strict=True)
    counts, expected = np.zeros((2, *[16] * len(grid)), np.int32)
    hal.dispatch(visit, grid, counts, offset=offset, workgroup_size=workgroup if grouped else None)
    expected[tuple(slice(start, start + size) for size, start, _ in axes)] = 1
    assert np.array_equal(counts, expected)


def test_a_call_is_one_workgroup():
    boxes = []
    note = load("")(lambda call, box: boxes.append((tuple(call.begin), tuple(call.end))))
    hal.dispatch(note, (5, 3), offset=(10, 0), workgroup_size=(4, 2))
    assert sorted(boxes) == [
        ((10, 0, 0), (14, 2, 1)),
        ((10, 2, 0), (14, 3, 1)),
        ((14, 0, 0), (15, 2, 1)),
        ((14, 2, 0), (15, 3, 1)),
    ]


@pytest.mark.skipif(hal.get_num_threads() < 2, reason="needs two threads")
def test_other_threads_take_what_a_slow_item_holds_up():
    done, rest_done = [], threading.Event()

    @load("")
    def uneven(call, box):
        if box[0].start == 0:
            return not rest_done.wait(30)
        done.extend(range(box[0].start, box[0].stop))
        if len(done) == 99:
            rest_done.set()

    hal.dispatch(uneven, 100)
    assert sorted(done) == list(range(1, 100))


def test_grid_is_read_when_the_command_runs():
    grid, counts = np.zeros(3, np.uint32), np.zeros((4, 4, 4), np.int32)
    with hal.device().command_buffer() as cb:
        cb.copy(grid, cb.slot("grid", 3, np.uint32))
        cb.dispatch(visit, grid, counts)
    for sizes in ([4, 0, 4], [1, 2, 3], [4, 4, 4]):
        counts[...] = 0
        cb.run({"grid": np.array(sizes, np.uint32)})
        assert counts.sum() == counts[: sizes[0], : sizes[1], : sizes[2]].sum() == np.prod(sizes)


def test_an_endless_grid_in_memory_fails():
    with pytest.raises(hal.ExecutionError, match=r"2\*\*62"):
        hal.dispatch(visit, np.full(3, 2**32 - 1, np.uint32), np.zeros(1, np.int32))


def test_scalars_are_captured_and_scalar_slots_are_not():
    x, y, z = np.zeros((3, 4), np.int32)
    step = np.array(5)
    with hal.device().command_buffer() as cb:
        cb.dispatch(shift, 4, y, x, step)
        cb.dispatch(shift, 4, z, y, cb.slot("step", (), np.int64))
    step[...] = 0
    for value in (1, 2):
        cb.run({"step": value})
        assert z.tolist() == [5 + value] * 4


def unaligned(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


LAYOUTS = {
    "plain": lambda array: array[:4, :6].copy(),
    "steps": lambda array: array[::2, ::2],
    "reversed": lambda array: array[3::-1, 5::-1],
    "transposed": lambda array: array.T[:4, :6],
    "unaligned": lambda array: unaligned(array[:4, :6]),
}


@pytest.mark.parametrize("source", [*LAYOUTS, "broadcast"])
@pytest.mark.parametrize("target", LAYOUTS)
def test_any_layout_gives_the_same_result(source, target):
    numbers = np.arange(96, dtype=np.int32).reshape(8, 12)
    whole, expected_whole = -numbers, -numbers
    x = (
        np.broadcast_to(numbers[0, :6], (4, 6))
        if source == "broadcast"
        else LAYOUTS[source](numbers)
    )
    y, expected = LAYOUTS[target](whole), LAYOUTS[target](expected_whole)
    hal.dispatch(shift, 20, y, x, 100)
    expected.flat[:20] = x.flat[:20] + 100
    assert np.array_equal(y, expected)
    assert np.array_equal(whole, expected_whole)


@pytest.mark.parametrize("bound_late", [False, True])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(("to", "start"), [(0, 0), (1, 0), (0, 1)])
def test_inputs_are_read_first(to, start, step, bound_late):
    data = np.arange(40, dtype=np.int32) ** 2
    expected = data.copy()
    expected[to::step][:16] = data[start : start + 16] + 1
    with hal.device().command_buffer() as cb:
        y, x = (cb.slot(name, 40, np.int32) if bound_late else data for name in "yx")
        cb.dispatch(shift, 16, y[to::step][:16], x[start : start + 16], 1)
    cb.run({"y": data, "x": data} if bound_late else None)
    assert np.array_equal(data, expected)


def test_overlapping_outputs_are_refused_and_interleaved_ones_are_not():
    data = np.zeros(8, np.int32)
    with pytest.raises(hal.InvalidArgumentError, match="first and second .* overlap"):
        hal.dispatch(two_outputs, 4, data[:4], data[3:7])
    assert not data.any()
    hal.dispatch(two_outputs, 4, data[::2], data[1::2])
    assert data.tolist() == [1, 2] * 4


def test_outputs_that_overlap_once_bound_are_refused():
    data = np.zeros(9, np.int32)
    with hal.device().command_buffer() as cb:
        cb.dispatch(two_outputs, 4, *(cb.slot(name, 7, np.int32)[::2] for name in "ab"))
    with pytest.raises(hal.InvalidArgumentError, match="overlap"):
        cb.run({"a": data[:7], "b": data[2:]})
    assert not data.any()
    cb.run({"a": data[:7], "b": data[1:8]})
    assert data.tolist() == [1, 2] * 4 + [0]


def test_failure_carries_the_message_and_stops_what_depends_on_it():
    @load("out int32 y")
    def complain(call, box, y):
        call.message.contents.value = b"100%s wrong \xff"
        return 3

    y, z = np.zeros((2, 4), np.int32)
    with hal.device().command_buffer() as cb:
        cb.dispatch(complain, 4, y)
        cb.dispatch(shift, 4, z, y, 1)
    with pytest.raises(hal.ExecutionError, match="100%s wrong"):
        cb.run()
    assert not z.any()
    with pytest.raises(hal.ExecutionError, match="returned -7"):
        hal.dispatch(load("")(lambda call, box: -7), 1)
    with pytest.raises(hal.OutOfRangeError):
        hal.dispatch(load("")(lambda call, box: abi.BAD_INDEX), 1)


def test_a_recording_keeps_its_kernel_alive():
    counts = np.zeros(3, np.int32)
    kernel = load("inout int32 counts")(lambda call, box, counts: counts[box[0]].fill(7))
    executable, cb = weakref.ref(kernel.executable), record(kernel, 3, counts)
    del kernel
    gc.collect()
    cb.run()
    assert counts.tolist() == [7, 7, 7]
    del cb
    gc.collect()
    assert executable() is None


def test_ctrl_c_stops_a_dispatch():
    idle = hal.device().load_executable(ctypes.CDLL(None).pthread_getconcurrency, layout="")[0]
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            hal.dispatch(idle, 2**50, workgroup_size=1)
    finally:
        signal.signal(signal.SIGPROF, previous)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "value"), [("shape", (1,) * 40 + (4,)), ("dtype", np.int8)])
def test_an_array_that_changes_during_the_call_is_refused(name, value):
    y = np.zeros(4, np.int32)

    class Step:
        def __array__(self, dtype=None, copy=None):
            setattr(y, name, value)
            return np.array(1)

    with pytest.raises(hal.InvalidArgumentError, match="during the call"):
        hal.dispatch(shift, 4, y, np.zeros(4, np.int32), Step())


@pytest.mark.parametrize("written", [0, 1])
def test_an_array_that_is_captured_cannot_be_written_by_the_same_run(written):
    x, y = np.arange(4, dtype=np.int32), np.zeros(4, np.int32)
    count, step = arrays = np.array(4), np.array(1)
    with hal.device().command_buffer() as cb:
        cb.fill(arrays[written], 2)
        cb.dispatch(shift, count, y, x, step)
    with pytest.raises(hal.FailedPreconditionError, match="writes it.*slot"):
        cb.run()
    assert (count, step) == (4, 1) and not y.any()


def test_a_masked_constant_is_refused():
    x, y = np.zeros((2, 4), np.int32)
    with pytest.raises(TypeError, match="masked"):
        hal.dispatch(shift, 4, y, x, np.ma.array(1, mask=True))


def test_a_kernel_takes_strided_bindings():
    x, y, grid = np.arange(24, dtype=np.int32), np.zeros((3, 4), np.int32), np.ones(6, np.uint32)
    grid[0] = 6
    with hal.device().command_buffer() as cb:
        slots = (cb.slot(name, (3, 2), np.int32) for name in "yx")
        cb.dispatch(shift, cb.slot("grid", 3, np.uint32), *slots, cb.slot("steps", 2, int)[1])
    cb.run({"grid": grid[::2], "y": y[:, ::2], "x": x[::-4], "steps": np.arange(4)[::2]})
    assert y[:, ::2].ravel().tolist() == (x[::-4] + 2).tolist() and not y[:, 1::2].any()


def test_a_kernel_may_call_hal_on_its_own_operands():
    @load("out int32 y")
    def nested(call, box, y):
        hal.fill(y[box[0]], 3)

    y = np.zeros(64, np.int32)
    hal.device().queue().dispatch(nested, 64, y).wait(30)
    assert (y == 3).all()
