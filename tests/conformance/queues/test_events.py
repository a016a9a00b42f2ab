"""Events: status, times, callbacks, user events and await."""

import asyncio
import gc
import threading
import time
from queue import SimpleQueue

import pytest

import hal
from hal import EventStatus

PATIENCE = 30


def test_the_status_follows_the_work(device, queue):
    gate, started, may_end = device.user_event(), threading.Event(), threading.Event()
    event = queue.call(lambda: (started.set(), may_end.wait(PATIENCE)), wait=[gate])
    assert event.status is EventStatus.QUEUED
    gate.complete()
    assert started.wait(PATIENCE)
    assert (event.status, event.done()) == (EventStatus.RUNNING, False)
    may_end.set()
    assert event.result() == (None, True)
    assert (event.status, event.done()) == (EventStatus.COMPLETE, True)


@pytest.mark.parametrize("size", [0, 4, 4 << 20])
def test_a_profiling_queue_keeps_times_on_the_monotonic_clock(device, open_queue, make, size):
    queue, gate, buffer = open_queue(profile=True), device.user_event(), make(size)
    before = time.monotonic_ns()
    event = queue.fill(buffer, 1, wait=[gate])
    with pytest.raises(hal.FailedPreconditionError, match="not ended"):
        _ = event.profile
    opened = time.monotonic_ns()
    gate.complete()
    event.wait()
    queued, submitted, start, end = event.profile
    assert before <= queued <= opened <= submitted <= start <= end <= time.monotonic_ns()


def test_other_queues_say_how_to_get_times(queue, make):
    event = queue.fill(make(4), 1)
    event.wait()
    with pytest.raises(hal.FailedPreconditionError, match="profile=True"):
        _ = event.profile


def test_callbacks_run_once_in_the_order_of_adding(device, queue, make):
    gate, seen = device.user_event(), SimpleQueue()
    event = queue.fill(make(4), 1, wait=[gate])
    for number in range(3):
        event.add_done_callback(lambda ended, n=number: seen.put((n, ended, ended.done())))
    assert seen.empty()
    gate.complete()
    assert [seen.get(timeout=PATIENCE) for _ in range(3)] == [(n, event, True) for n in range(3)]
    event.add_done_callback(seen.put)
    assert seen.get_nowait() is event and seen.empty()


def test_a_callback_that_raises_is_logged_and_the_next_runs(device, queue, caplog):
    gate, seen = device.user_event(), SimpleQueue()
    event = queue.marker(wait=[gate])
    event.add_done_callback(lambda _: 1 / 0)
    event.add_done_callback(seen.put)
    gate.complete()
    assert seen.get(timeout=PATIENCE).exception() is None
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_may_queue_work_and_wait_for_it(device, queue, make):
    gate, buffer, seen = device.user_event(), make(1 << 20), SimpleQueue()

    def go_on(_):
        queue.fill(buffer, 2).wait()
        seen.put(buffer.read(0, 1))

    queue.fill(buffer, 1, wait=[gate]).add_done_callback(go_on)
    gate.complete()
    assert seen.get(timeout=PATIENCE) == b"\2"


def test_a_user_event_ends_once(device, queue):
    good, bad = device.user_event(), device.user_event()
    after_bad = queue.marker(wait=[bad])
    good.complete()
    bad.fail(KeyError("lost"))
    good.wait()
    assert isinstance(after_bad.exception().__cause__, KeyError)
    for event in good, bad:
        with pytest.raises(hal.FailedPreconditionError):
            event.complete()
        with pytest.raises(hal.FailedPreconditionError):
            event.fail(ValueError())
    assert (good.status, bad.status) == (EventStatus.COMPLETE, EventStatus.FAILED)
    assert isinstance(bad.exception().__cause__, KeyError)


def test_dropping_a_user_event_fails_its_waiters(device, queue):
    gate = device.user_event()
    gate.add_done_callback(lambda _: None)
    event = queue.marker(wait=[gate])
    del gate
    gc.collect()
    with pytest.raises(hal.ExecutionError, match="dropped"):
        event.wait(PATIENCE)


@pytest.mark.parametrize(
    ("timeout", "error"),
    [(-1, hal.InvalidArgumentError), (float("nan"), hal.InvalidArgumentError), ("1", TypeError)],
)
def test_a_bad_timeout_is_refused(queue, make, timeout, error):
    with pytest.raises(error, match="timeout"):
        queue.fill(make(4), 1).wait(timeout)


def test_await_gives_the_result_and_lets_the_loop_run(device, queue, queue_failure):
    async def main():
        gate = device.user_event()
        asyncio.get_running_loop().call_later(0.01, gate.complete)
        assert await asyncio.gather(queue.call(abs, -3, wait=[gate]), gate) == [3, None]
        with pytest.raises(hal.ExecutionError, match="99"):
            await queue_failure(queue)
        await queue.marker()

    asyncio.run(main())


def test_await_does_not_poll(device):
    class CountingLoop(asyncio.SelectorEventLoop):
        turns = 0

        def _run_once(self):
            self.turns += 1
            super()._run_once()

    async def main():
        gate = device.user_event()
        threading.Timer(0.2, gate.complete).start()
        await gate
        return asyncio.get_running_loop().turns

    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        assert runner.run(main()) <= 5


def test_cancelling_a_task_leaves_the_work_intact(device, queue, make):
    gate, buffer = device.user_event(), make(4)
    event = queue.fill(buffer, 1, wait=[gate])

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(event, 0.01)

    asyncio.run(main())
    gate.complete()
    event.wait(PATIENCE)
    assert buffer.read() == b"\1" * 4


def test_a_wait_that_leaves_the_queue_idle_releases_all_its_operands(device):
    queue, gate, cells = device.queue(), device.user_event(), bytearray(8)
    queue.fill(cells, 1, wait=gate)
    last = queue.marker()
    gate.complete()
    last.wait()
    assert cells.pop() == 1
