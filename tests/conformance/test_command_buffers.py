"""Recording, running and replaying."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal
from hal import AccessScope, CommandBufferMode, CommandCategory, ExecutionStage

DATA = bytes(range(64))
TRANSFER = ExecutionStage.TRANSFER
WRITE_THEN_READ = AccessScope.TRANSFER_WRITE, AccessScope.TRANSFER_READ


@pytest.mark.parametrize("state", ["initial", "ready"])
@pytest.mark.parametrize(
    "command",
    [
        lambda cb, x: cb.fill(x, 1),
        lambda cb, x: cb.copy(x, x),
        lambda cb, x: cb.update(x, b"a"),
        lambda cb, x: cb.copy_blocks(x, x, [0], [1], block_size=4),
        lambda cb, x: cb.discard(x),
        lambda cb, x: cb.barrier(),
        lambda cb, x: cb.signal_event(cb.event()),
        lambda cb, x: cb.slot("x", (1,), np.uint8),
        lambda cb, x: cb.end(),
    ],
    ids=["fill", "copy", "update", "copy_blocks", "discard", "barrier", "event", "slot", "end"],
)
def test_commands_outside_begin_and_end_are_refused(device, make, state, command):
    cb = device.command_buffer()
    if state == "ready":
        cb.begin()
        cb.end()
    with pytest.raises(hal.FailedPreconditionError):
        command(cb, make(8))
    assert len(cb) == 0


def assert_cannot_run(device, cb):
    with pytest.raises(hal.FailedPreconditionError):
        cb.run()
    with pytest.raises(hal.FailedPreconditionError):
        device.queue().submit(cb)


def test_only_a_ready_buffer_runs(device, make):
    buffer, cb = make(4), device.command_buffer()
    assert_cannot_run(device, cb)
    cb.begin()
    cb.fill(buffer, 1)
    assert_cannot_run(device, cb)
    with pytest.raises(hal.FailedPreconditionError):
        cb.begin()
    cb.end()
    assert buffer.read() == bytes(4)
    cb.run()
    assert buffer.read() == b"\1" * 4


def test_an_exception_inside_with_leaves_nothing_to_submit(device, make):
    buffer = make(4)
    with pytest.raises(KeyError), device.command_buffer() as cb:
        cb.fill(buffer, 1)
        raise KeyError
    assert_cannot_run(device, cb)
    with cb:
        cb.fill(buffer, 2, 2)
    cb.run()
    assert buffer.read() == b"\0\0\2\2"


def test_a_refused_command_leaves_the_recording_whole(device, make):
    buffer = make(4)
    with device.command_buffer() as cb:
        cb.fill(buffer, 1, 0, 1)
        with pytest.raises(hal.OutOfRangeError):
            cb.update(buffer, b"too long")
        cb.fill(buffer, 2, 3)
    assert len(cb) == 2
    cb.run()
    assert buffer.read() == b"\1\0\0\2"


def test_begin_starts_afresh_and_leaves_a_pending_run_alone(device, make):
    first, second, gate = make(4), make(4), device.user_event()
    with device.command_buffer() as cb:
        cb.update(first, b"abcd")
    pending = device.queue().submit(cb, wait=[gate])
    with cb:
        cb.update(second, b"efgh")
    cb.run()
    assert (len(cb), first.read(), second.read()) == (1, bytes(4), b"efgh")
    gate.complete()
    pending.wait()
    assert first.read() == b"abcd"


def test_copy_reads_when_it_runs_and_update_when_it_is_recorded(device, make):
    dst, src, data = make(6), make(b"ab"), bytearray(b"ab")
    with device.command_buffer() as cb:
        cb.copy(dst, src)
        cb.update(dst, data, 2)
        cb.fill(dst, data, 4)
    src.write(b"XY")
    data[:] = b"a longer value"
    cb.run()
    assert dst.read() == b"XYabab"


def test_recorded_commands_keep_their_buffers_alive(device, make):
    dst = make(64)
    with device.command_buffer() as cb:
        middle = make(64)
        cb.copy(middle, make(DATA).subspan(0))
        cb.copy(dst, middle)
    del middle
    gc.collect()
    others = [make(b"\xff" * 64) for _ in range(8)]
    cb.run()
    assert dst.read() == DATA
    assert all(other.read() == b"\xff" * 64 for other in others)


def test_repeat_runs_the_whole_recording_each_time(device, make):
    buffer = make(DATA)
    with device.command_buffer() as cb:
        cb.copy(buffer, buffer, 0, 1)
        cb.fill(buffer, 0xFF, 63)
    cb.run(repeat=5)
    cb.run(repeat=0)
    with pytest.raises(hal.OutOfRangeError):
        cb.run(repeat=-1)
    assert buffer.read() == DATA[5:] + b"\xff" * 5


def test_one_shot_runs_once(device, make):
    buffer = make(DATA)
    with device.command_buffer(mode=CommandBufferMode.ONE_SHOT) as cb:
        cb.copy(buffer, buffer, 0, 1)
    cb.run()
    assert_cannot_run(device, cb)
    assert buffer.read(0, 63) == DATA[1:]


def test_categories_are_enforced(device, make):
    with device.command_buffer(categories=CommandCategory.DISPATCH) as cb:
        with pytest.raises((hal.FailedPreconditionError, hal.PermissionDeniedError)):
            cb.fill(make(4), 1)
        cb.barrier()


def test_barriers_and_events_order_commands(device, make):
    a, b, c, d = make(4), make(4), make(4), make(4)
    with device.command_buffer() as cb:
        event = cb.event()
        cb.discard(a)
        cb.update(a, b"abcd")
        cb.barrier(TRANSFER, TRANSFER, memory_barriers=[WRITE_THEN_READ])
        cb.copy(b, a)
        cb.barrier(buffer_barriers=[(*WRITE_THEN_READ, b), (*WRITE_THEN_READ, b, 1, 3)])
        cb.copy(c, b)
        cb.signal_event(event, TRANSFER)
        cb.wait_events([event], TRANSFER, TRANSFER, buffer_barriers=[(*WRITE_THEN_READ, c, 2)])
        cb.copy(d, c)
        cb.reset_event(event, TRANSFER)
    cb.run(repeat=2)
    assert d.read() == b"abcd"


def test_bad_barriers_are_refused(device, make):
    with device.command_buffer() as cb:
        for error, arguments in [
            (TypeError, {"source_stage": "transfer"}),
            (hal.InvalidArgumentError, {"target_stage": 1 << 20}),
            (TypeError, {"memory_barriers": [("read", "write")]}),
            (TypeError, {"buffer_barriers": [(*WRITE_THEN_READ, None)]}),
            (hal.OutOfRangeError, {"buffer_barriers": [(*WRITE_THEN_READ, make(4), 2, 3)]}),
        ]:
            with pytest.raises(error):
                cb.barrier(**arguments)
    assert len(cb) == 0


def test_waiting_on_an_event_that_nothing_signalled_is_refused(device):
    with device.command_buffer() as cb:
        event = cb.event()
        with pytest.raises(hal.FailedPreconditionError):
            cb.wait_events([event])
        cb.signal_event(event, TRANSFER)
        cb.wait_events([event])
        cb.reset_event(event, TRANSFER)
        with pytest.raises(hal.FailedPreconditionError):
            cb.wait_events([event])


def test_an_event_belongs_to_one_command_buffer(device):
    with device.command_buffer() as owner, device.command_buffer() as other:
        event = owner.event()
        owner.signal_event(event, TRANSFER)
        with pytest.raises(hal.InvalidArgumentError):
            other.wait_events([event])
        with pytest.raises(TypeError):
            other.signal_event(device.user_event(), TRANSFER)


def test_replay_appends_commands_that_outlive_their_source(device, make):
    buffer = make(8)
    with device.command_buffer() as inner:
        inner.copy(buffer, buffer, 2, 0, 6)
        inner.copy(buffer, make(b"a"))
        inner.update(buffer, b"b", 1)
    with device.command_buffer() as outer:
        outer.fill(buffer, b"xy")
        inner.replay(outer)
        inner.replay(outer)
    del inner
    gc.collect()
    _others = [make(b"!") for _ in range(8)]
    outer.run()
    assert (len(outer), buffer.read()) == (7, b"ababxyxy")


def test_replay_needs_a_ready_source_and_a_recording_target(device):
    with device.command_buffer() as ready:
        ready.barrier()
    with pytest.raises(hal.FailedPreconditionError):
        ready.replay(device.command_buffer())
    with pytest.raises(TypeError):
        ready.replay(None)
    with device.command_buffer() as recording, pytest.raises(hal.FailedPreconditionError):
        recording.replay(recording)


def test_threads_run_one_recording_at_once(device, make, low_share_cost):
    with device.command_buffer() as cb:
        cb.copy(cb.slot("dst", (4096,), np.uint8), cb.slot("src", (4096,), np.uint8))

    def run(seed):
        dst, src = make(4096), make(4096)
        for step in range(25):
            src.fill(seed * 25 + step)
            cb.run({"dst": dst, "src": src})
            assert dst.read() == bytes([seed * 25 + step]) * 4096

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(4)))
