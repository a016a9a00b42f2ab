"""The default queue: order, capture, lifetimes and failure."""

import gc

import numpy as np
import pytest

import hal

DATA = bytes(range(64))


@pytest.fixture
def queue(device):
    with device.queue() as queue:
        yield queue


@pytest.fixture
def gate(device, queue):
    """Holds back all that is queued until the test completes it."""
    event = device.user_event()
    queue.barrier(wait=[event])
    yield event
    if not event.done():
        event.complete()


def test_small_work_does_not_overtake_large_work(queue, make):
    size = 8 << 20
    large, small = make(size), make(4)
    for value in range(1, 4):
        queue.fill(large, value)
        queue.copy(small, large, value, size - 1, 1)
    queue.synchronize()
    assert not queue.has_pending_work()
    assert small.read() == b"\0\1\2\3"


def test_submit_runs_its_command_buffers_in_order(device, queue, make):
    buffer = make(4)
    with device.command_buffer() as first, device.command_buffer() as second:
        first.fill(buffer, b"ab")
        second.copy(buffer, buffer, 1, 0, 3)
    event = queue.submit(first, second, second)
    event.wait()
    assert (event.done(), event.status, event.exception()) == (True, hal.EventStatus.COMPLETE, None)
    assert buffer.read() == b"aaab"


def test_nothing_starts_before_earlier_work_ends(queue, gate, make):
    buffer = make(4)
    event = queue.fill(buffer, 1)
    with pytest.raises(TimeoutError):
        event.wait(timeout=0.01)
    with pytest.raises(TimeoutError):
        queue.synchronize(timeout=0)
    assert queue.has_pending_work() and not event.done()
    assert buffer.read() == bytes(4)
    gate.complete()
    event.wait()
    assert buffer.read() == b"\1" * 4


def test_data_and_patterns_are_captured_and_sources_are_not(queue, gate, make):
    dst, src, data = make(6), make(b"ab"), bytearray(b"ab")
    queue.copy(dst, src)
    queue.update(dst, data, 2)
    queue.fill(dst, data, 4)
    src.write(b"XY")
    data[:] = b"a longer value"
    gate.complete()
    queue.synchronize()
    assert dst.read() == b"XYabab"


def test_queued_work_keeps_what_it_uses_alive(device, queue, gate, make):
    dst = make(128)
    queue.copy(dst, make(DATA))
    with device.command_buffer() as cb:
        cb.copy(dst, make(DATA), 64)
    queue.submit(cb)
    del cb
    gc.collect()
    _others = [make(b"\xff" * 64) for _ in range(8)]
    gate.complete()
    queue.synchronize()
    assert dst.read() == DATA * 2


def test_a_buffer_waits_for_work_that_writes_it(queue, make):
    size = 16 << 20
    buffer = make(size)
    for value in range(1, 4):
        queue.fill(buffer, value)
        assert buffer.read(size - 1) == bytes([value])


def test_empty_work_honours_waits_and_signals(device, queue, make):
    semaphore = device.semaphore()
    event = queue.fill(make(0), 1, wait=[semaphore.at(1)], signal=[semaphore.at(2)])
    assert not event.done()
    semaphore.signal(1)
    event.wait()
    assert semaphore.value == 2


@pytest.mark.parametrize("collect", ["wait", "synchronize"])
def test_a_failed_command_is_never_reported_as_success(queue, gate, make, collect):
    dst, later = make(64), make(4)
    index = make(np.int64(0).tobytes())
    failing = queue.copy_blocks(dst, make(DATA), None, index.view(np.int64), block_size=64)
    following = queue.fill(later, 1)
    index.write(np.array([99]))
    gate.complete()
    with pytest.raises(hal.ExecutionError, match="copy_blocks") as caught:
        failing.wait() if collect == "wait" else queue.synchronize()
    assert isinstance(caught.value.__cause__, hal.OutOfRangeError)
    with pytest.raises(hal.ExecutionError):
        following.wait()
    assert failing.status is following.status is hal.EventStatus.FAILED
    assert (dst.read(), later.read()) == (bytes(64), bytes(4))

    queue.fill(later, 2).wait()
    assert later.read() == b"\2" * 4


@pytest.mark.parametrize(
    "arguments", [{"wait": [None]}, {"wait": 3}, {"signal": ["a"]}, {"repeat": "2"}], ids=str
)
def test_a_refused_submission_queues_nothing(device, queue, make, arguments):
    buffer = make(4)
    with device.command_buffer() as cb:
        cb.fill(buffer, 1)
    with pytest.raises(TypeError):
        queue.submit(cb, **arguments)
    with pytest.raises(TypeError):
        queue.submit(cb, None)
    queue.synchronize()
    assert buffer.read() == bytes(4)


def test_a_closed_queue_has_finished_its_work_and_takes_no_more(device, make):
    buffer = make(4 << 20)
    with device.queue() as queue:
        event = queue.fill(buffer, 1)
    assert event.status is hal.EventStatus.COMPLETE
    with pytest.raises(hal.FailedPreconditionError):
        queue.fill(buffer, 2)
    assert buffer.read(0, 1) == b"\1"
