"""Arguments that could be taken in two ways are taken in the one that a user means."""

import array
import time

import numpy as np
import pytest

import hal


@pytest.fixture(params=["now", "recorded", "submitted", "queued"])
def way(request, way_named):
    return way_named(request.param)


@pytest.fixture
def typed(make):
    return lambda array: make(array.tobytes()).view(array.dtype, array.shape)


@pytest.mark.parametrize("zero", [0, np.int64(0)])
@pytest.mark.parametrize("offset", ["dst_offset", "src_offset"])
def test_an_offset_of_zero_is_an_offset(way, typed, offset, zero):
    dst, row = typed(np.zeros((3, 4), np.int32)), np.arange(1, 5, dtype=np.int32)
    way.copy(dst, row, **{offset: zero})
    assert hal.clone(dst).tolist() == [[1, 2, 3, 4], [0] * 4, [0] * 4]
    way.copy(dst, row)
    assert hal.clone(dst).tolist() == [[1, 2, 3, 4]] * 3


@pytest.mark.parametrize("name", ["recorded", "queued"])
def test_an_update_at_zero_writes_only_its_data(way_named, typed, name):
    dst = typed(np.zeros((2, 2), np.int32))
    way_named(name).update(dst, np.array([1, 2], np.int32), offset=0)
    assert hal.clone(dst).tolist() == [[1, 2], [0, 0]]


def test_a_list_of_bindings_runs_once_for_each(device):
    with device.command_buffer() as cb:
        cb.fill(cb.slot("x", 2, np.int32), 1)
    for run in cb.run, lambda **options: device.queue().submit(cb, **options).wait():
        for repeat, rows in (None, [1, 1, 1]), (2, [1, 1, 0]):
            x = np.zeros((3, 2), np.int32)
            run(bindings=[{"x": row} for row in x], repeat=repeat)
            assert x[:, 0].tolist() == rows


@pytest.mark.parametrize("ask", [lambda t: t == 0, lambda t: 0 != t, lambda t: 0 in t, bool])
def test_a_view_has_no_value_to_test(device, make, ask):
    with device.command_buffer() as cb:
        for view in cb.slot("x", 4, np.uint8), make(4).view(np.uint8):
            with pytest.raises(TypeError, match="no value"):
                ask(view)
            assert {view: 1}[view] == 1


FILLS = {
    "one item": lambda target, o, k: target.fill(o, k[0, ...]),
    "a row": lambda target, o, k: target.fill(o, k),
    "strided": lambda target, o, k: [target.fill(o[:, each], k[:1]) for each in range(2)],
    "ranges": lambda target, o, k: [target.fill(o, k[:1], each, 12) for each in (0, 12)],
    "untyped": lambda target, o, k: target.fill(memoryview(o).cast("B"), k),
    "a buffer": lambda target, o, k: target.fill(
        memoryview(o).cast("B"), hal.device().allocator.wrap(k)
    ),
}


@pytest.mark.parametrize("fill", FILLS)
def test_an_array_as_a_value_is_read_when_the_command_runs(device, fill):
    o, k = np.zeros((3, 2), np.int32), np.zeros(2, np.int32)
    with device.command_buffer() as cb:
        cb.fill(k, 5)
        FILLS[fill](cb, o, k)
    cb.run()
    assert (o == 5).all()

    with device.command_buffer() as cb:
        FILLS[fill](cb, o, k)
    k[:] = 6
    cb.run()
    assert (o == 6).all()

    queue, gate = device.queue(), device.user_event()
    queue.fill(k, 7, wait=[gate])
    FILLS[fill](queue, o, k)
    gate.complete()
    queue.synchronize()
    assert (o == 7).all()


def test_an_array_that_must_be_converted_is_never_used_stale(device):
    o, k = np.zeros(3, np.float32), np.array(4)
    with device.command_buffer() as cb:
        cb.fill(o, k)
    cb.run()
    assert (o == 4).all()
    k[...] = 5
    with pytest.raises(hal.FailedPreconditionError, match="has changed"):
        cb.run()

    with device.command_buffer() as cb:
        cb.fill(cb.slot("x", (), k.dtype), 6)
        cb.fill(o, k)
    with pytest.raises(hal.FailedPreconditionError, match="writes it"):
        device.queue().submit(cb, bindings={"x": k})
    assert k == 5 and (o == 4).all()


@pytest.mark.parametrize("make_pattern", [bytearray, lambda size: array.array("B", bytes(size))])
@pytest.mark.parametrize("dst", [bytearray(2), np.zeros(2, np.uint8)])
def test_other_memory_as_a_pattern_is_captured_but_never_out_of_order(device, make_pattern, dst):
    k, queue, gate = make_pattern(1), device.queue(), device.user_event()
    with device.command_buffer() as cb:
        cb.fill(k, 5)
        cb.fill(dst, k)
    with pytest.raises(hal.FailedPreconditionError, match="writes it"):
        cb.run()
    for target, value in (hal, 6), (queue, 7):
        queue.fill(k, value, wait=[queue.call(time.sleep, 0.005)])
        target.fill(dst, k)
        queue.synchronize()
        assert bytes(dst) == bytes([value] * 2)
    queue.fill(k, 8, wait=[gate])
    with pytest.raises(hal.FailedPreconditionError, match="waiting for a signal"):
        queue.fill(dst, k)
    gate.complete()


def test_a_time_as_a_binding_keeps_its_unit(device):
    with device.command_buffer() as cb:
        cb.fill(out := np.zeros(2, "m8[ms]"), cb.slot("t", (), "m8[ms]"))
    cb.run({"t": np.timedelta64(5, "s")})
    assert out.astype(int).tolist() == [5000, 5000]


def test_many_one_shot_recordings_run_in_one_submission(device):
    x = np.zeros(50, np.int32)
    recordings = [device.command_buffer(hal.CommandBufferMode.ONE_SHOT) for _ in x]
    for index, cb in enumerate(recordings):
        with cb:
            cb.fill(cb.slot(f"x{index}", (), np.int32), index)
    bindings = {f"x{index}": x[index, ...] for index in range(len(x))}
    with pytest.raises(hal.FailedPreconditionError, match="once"):
        device.queue().submit(*recordings, recordings[7], bindings=bindings)
    device.queue().submit(*recordings, bindings=bindings).wait()
    assert x.tolist() == list(range(50))
