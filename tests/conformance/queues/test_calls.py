"""Python functions in queue order, and the references that queued work holds."""

import contextvars
import signal
import threading
import time
import weakref

import numpy as np
import pytest

import hal

PATIENCE = 30


def test_a_call_runs_between_its_neighbours(ordered_queue, make):
    queue, buffer = ordered_queue, make(4 << 20)
    queue.fill(buffer, 1)
    seen = queue.call(lambda: (time.sleep(0.01), buffer.read(0, 1))[1])
    queue.fill(buffer, 2)
    assert seen.result(PATIENCE) == b"\1"


def test_a_call_has_the_callers_context_on_another_thread(queue):
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    value, thread = queue.call(lambda: (variable.get(), threading.get_ident())).result(PATIENCE)
    assert value == "mine" and thread != threading.get_ident()


@pytest.mark.parametrize("blocked", [set(), {signal.SIGUSR1}], ids=["none", "one"])
def test_calls_and_callbacks_block_the_signals_that_their_caller_does(device, queue, blocked):
    def note_mask(*_):  # which the processes that they start inherit
        masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, []))

    masks, gate = [], device.user_event()
    before = signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    queue.call(note_mask, wait=gate).add_done_callback(note_mask)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    gate.complete()
    assert eventually(lambda: masks == [blocked, blocked])


def test_calls_that_wait_for_a_thread_behind_blocked_ones_are_not_waited_for(
    device, open_queue, make
):
    queue, semaphore, buffer = open_queue("ASYNC"), device.semaphore(), make(4)
    for _ in range(64):
        queue.call(semaphore.wait, 1)
    queue.fill(buffer, 1, wait=queue.call(int))
    assert buffer.read() == bytes(4)
    semaphore.signal(1)
    assert buffer.read() == b"\1" * 4


def test_the_calls_of_an_async_queue_overlap(open_queue):
    queue, meeting = open_queue("ASYNC"), threading.Barrier(8)
    events = [queue.call(meeting.wait, PATIENCE) for _ in range(8)]
    assert sorted(event.result() for event in events) == list(range(8))


@pytest.mark.parametrize("raised", [KeyError("k"), SystemExit(3), KeyboardInterrupt()], ids=repr)
def test_what_a_call_raises_is_the_cause(queue, raised):
    def troubled():
        raise raised

    error = queue.call(troubled).exception(PATIENCE)
    assert "troubled" in str(error) and error.__cause__ is raised
    assert raised.__traceback__ is not None


@pytest.mark.parametrize(
    "wait",
    [
        lambda queue: queue.synchronize(),
        lambda queue: queue.marker().wait(),
        lambda queue: hal.wait_all([queue.marker(), queue.marker()]),
        lambda queue: hal.wait_any([queue.marker(), queue.marker()]),
        lambda queue: queue.close(),
        lambda queue: queue.device.queue().marker(wait=[queue.marker()]).wait(),
    ],
    ids=["synchronize", "later work", "all", "any", "close", "through another queue"],
)
def test_a_call_that_waits_for_its_own_queue_gets_an_error(queue, wait):
    def attempt():
        with pytest.raises(hal.FailedPreconditionError, match="call"):
            wait(queue)

    queue.call(attempt).wait(PATIENCE)


def test_two_calls_that_wait_for_each_other_do_not_hang(device, open_queue):
    first, second, gate = open_queue(), open_queue(), device.user_event()
    events = [first.call(second.synchronize, wait=gate), second.call(first.synchronize, wait=gate)]
    gate.complete()
    causes = [error.__cause__ for event in events if (error := event.exception(PATIENCE))]
    assert any(isinstance(cause, hal.FailedPreconditionError) for cause in causes)


def test_a_call_may_wait_for_another_queue_and_for_the_host(device, queue, open_queue, make):
    other, semaphore, buffer = open_queue(), device.semaphore(), make(1 << 20)
    event = queue.call(lambda: other.fill(buffer, 1, wait=[semaphore.at(1)]).wait())
    threading.Timer(0.02, semaphore.signal, [1]).start()
    event.wait(PATIENCE)


def test_a_call_may_wait_for_a_signal_below_a_queued_one(device, queue, open_queue):
    other, semaphore = open_queue(), device.semaphore()
    event = queue.call(lambda: other.marker(semaphore.at(1), semaphore.at(2)).wait())
    threading.Timer(0.06, semaphore.signal, [1]).start()
    event.wait(PATIENCE)


def test_a_wait_that_later_work_makes_hopeless_gets_an_error(device, ordered_queue):
    semaphore = device.semaphore()
    event = ordered_queue.call(semaphore.wait, 1)
    time.sleep(0.04)
    ordered_queue.marker(signal=semaphore.at(1))
    assert isinstance(event.exception(PATIENCE).__cause__, hal.FailedPreconditionError)


def test_a_call_that_only_watches_a_deadlock_gets_no_error(device, open_queue):
    stuck, gate = open_queue(), device.user_event()
    deadlocked = stuck.call(stuck.synchronize, wait=gate)
    watcher = open_queue().call(deadlocked.exception, wait=gate)
    gate.complete()
    assert isinstance(watcher.result(PATIENCE).__cause__, hal.FailedPreconditionError)


def test_a_call_whose_name_and_error_cannot_be_read_fails_like_any_other(queue):
    class UnprintableError(Exception):
        def __str__(self):
            return self.missing

    class Nameless:
        def __getattr__(self, name):
            raise KeyError(name)

        def __call__(self):
            raise UnprintableError

    with pytest.raises(hal.ExecutionError, match="Nameless failed: UnprintableError"):
        queue.call(Nameless()).wait(PATIENCE)
    queue.marker().wait(PATIENCE)


def test_a_dropped_user_event_is_not_revived_for_its_callback(device):
    seen = []
    for _ in range(200):
        device.user_event().add_done_callback(seen.append)
    assert eventually(lambda: len(seen) == 200)
    assert {(type(event), event.status) for event in seen} == {(hal.Event, hal.EventStatus.FAILED)}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def test_a_blocked_call_or_callback_holds_up_no_other_queue(device, open_queue, make):
    blocked, other, release = open_queue(), open_queue(), threading.Event()
    gate, operand = device.user_event(), np.ones(1 << 20, np.uint8)
    blocked.marker(wait=[gate]).add_done_callback(lambda _: release.wait(PATIENCE))
    blocked.call(release.wait, PATIENCE)
    gate.complete()
    try:
        assert other.call(abs, -1).result(PATIENCE / 2) == 1
        reference = weakref.ref(operand)
        other.copy(make(1 << 20), operand)
        del operand
        assert eventually(lambda: reference() is None)
    finally:
        release.set()


def test_a_kept_event_does_not_keep_the_operands(queue, make):
    operand = bytearray(1 << 20)
    event = queue.copy(make(1 << 20), operand)
    event.wait()
    operand.clear()
    assert event.done()


def test_pending_work_keeps_a_bytearray_from_being_resized(device, queue, make):
    gate, operand = device.user_event(), bytearray(4)
    queue.copy(make(4), operand, wait=[gate])
    with pytest.raises(BufferError):
        operand.clear()
    gate.complete()
