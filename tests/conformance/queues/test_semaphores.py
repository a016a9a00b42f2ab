"""Timeline semaphores, and waiting for all or any of several things."""

import gc
import threading

import numpy as np
import pytest

import hal

PATIENCE = 30


def test_values_only_rise(device, queue):
    semaphore = device.semaphore(np.int32(5))
    semaphore.wait(5, timeout=0)
    for value in 4, 5:
        with pytest.raises(hal.InvalidArgumentError, match=f"{value}.*5"):
            semaphore.signal(value)
        with pytest.raises(hal.InvalidArgumentError):
            queue.marker(signal=[semaphore.at(value)])
    for value in -1, 1 << 64:
        with pytest.raises(hal.OutOfRangeError):
            semaphore.signal(value)
    assert (semaphore.value, queue.has_pending_work()) == (5, False)
    semaphore.signal(1 << 62)
    assert semaphore.value == 1 << 62


def test_an_ordered_queue_refuses_a_signal_below_one_it_holds(device, ordered_queue):
    gate, semaphore = device.user_event(), device.semaphore()
    ordered_queue.marker(wait=[gate], signal=[semaphore.at(3)])
    with pytest.raises(hal.InvalidArgumentError):
        ordered_queue.marker(signal=[semaphore.at(2)])
    gate.complete()


def test_a_signal_that_was_overtaken_fails_its_submission(device, queue):
    gate, semaphore = device.user_event(), device.semaphore()
    event = queue.marker(wait=[gate], signal=[semaphore.at(1)])
    semaphore.signal(2)
    gate.complete()
    assert isinstance(event.exception(PATIENCE).__cause__, hal.InvalidArgumentError)
    assert semaphore.value == 2


def test_a_signal_releases_the_waits_up_to_its_value(device, open_queue):
    queue, semaphore = open_queue("ASYNC"), device.semaphore()
    values = np.random.default_rng(0).permutation(50) + 1
    events = {value: queue.marker(wait=[semaphore.at(value)]) for value in values}
    for reached in 1, 20, 21, 50:
        semaphore.signal(reached)
        assert {value for value in events if events[value].done()} == set(range(1, reached + 1))


def test_two_queues_take_turns_with_waits_before_signals(device, open_queue, make):
    ping, pong, semaphore = open_queue(), open_queue(), device.semaphore()
    buffer = make(b"\1" + bytes(40))
    for queue, first in (pong, 1), (ping, 0):
        for step in range(first, 40, 2):
            links = {"wait": semaphore.at(step), "signal": semaphore.at(step + 1)}
            queue.copy(buffer, buffer, step + 1, step, 1, **links)
    semaphore.wait(40, PATIENCE)
    assert buffer.read() == b"\1" * 41


def test_the_first_failure_sticks(device, queue):
    semaphore = device.semaphore(1)
    before = queue.marker(wait=[semaphore.at(2)])
    semaphore.fail(KeyError("first"))
    semaphore.fail(ValueError("second"))
    assert isinstance(before.exception(PATIENCE).__cause__, KeyError)
    assert isinstance(queue.marker(wait=[semaphore.at(9)]).exception().__cause__, KeyError)
    for use in semaphore.wait, semaphore.signal:
        with pytest.raises(hal.ExecutionError, match="first"):
            use(2)
    semaphore.wait(1)


def test_a_blocked_thread_sees_a_failure(device):
    semaphore = device.semaphore()
    threading.Timer(0.02, semaphore.fail, [OSError("gone")]).start()
    with pytest.raises(hal.ExecutionError, match="gone"):
        semaphore.wait(1, PATIENCE)


def test_dropping_a_semaphore_fails_only_what_nothing_will_signal(device, open_queue):
    queue, gate, semaphore = open_queue("ASYNC"), device.user_event(), device.semaphore()
    queue.marker(wait=[gate], signal=[semaphore.at(1)])
    reachable, beyond = (queue.marker(wait=[semaphore.at(value)]) for value in (1, 2))
    del semaphore
    gc.collect()
    assert not reachable.done()
    gate.complete()
    reachable.wait(PATIENCE)
    with pytest.raises(hal.ExecutionError, match="dropped"):
        beyond.wait(PATIENCE)


def test_a_bare_semaphore_is_no_timepoint(device, queue):
    with pytest.raises(TypeError, match=r"semaphore\.at"):
        queue.marker(wait=[device.semaphore()])
    with pytest.raises(TypeError, match="timepoints"):
        queue.marker(signal=[device.user_event()])


def test_wait_any_and_wait_all(device):
    event, semaphore = device.user_event(), device.semaphore()
    both = [event, semaphore.at(2)]
    with pytest.raises(TimeoutError):
        hal.wait_any(both, timeout=0.01)
    threading.Timer(0.01, semaphore.signal, [3]).start()
    assert hal.wait_any(both, PATIENCE) == 1
    with pytest.raises(TimeoutError):
        hal.wait_all(both, timeout=0.01)
    threading.Timer(0.01, event.complete).start()
    hal.wait_all(iter(both), PATIENCE)
    assert hal.wait_any(both) == 0


def test_nothing_to_wait_for(device):
    hal.wait_all([])
    with pytest.raises(hal.InvalidArgumentError, match="empty"):
        hal.wait_any([])


@pytest.mark.parametrize("wait", [hal.wait_all, hal.wait_any])
@pytest.mark.parametrize("order", [1, -1])
def test_a_failure_ends_the_wait_for_the_others(device, wait, order):
    never, failing = device.user_event(), device.user_event()
    threading.Timer(0.01, failing.fail, [OSError("gone")]).start()
    with pytest.raises(hal.ExecutionError, match="gone"):
        wait([never, failing][::order], PATIENCE)
