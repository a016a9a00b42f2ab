"""A failure reaches all that depends on it, is told once, and then lets the queue go on."""

import gc
import time

import pytest

import hal

PATIENCE = 30


def test_a_failure_travels_along_events_and_semaphores(
    device, queue, open_queue, queue_failure, make
):
    gate, semaphore, untouched = device.user_event(), device.semaphore(), make(4)
    failing = queue_failure(queue, wait=[gate], signal=[semaphore.at(1)])
    by_event = open_queue().fill(untouched, 1, wait=[failing])
    by_semaphore = open_queue().fill(untouched, 1, wait=[semaphore.at(1)])
    gate.complete()
    for event in by_semaphore, by_event, failing:
        error = event.exception(PATIENCE)
        assert "copy_blocks" in str(error) and isinstance(error.__cause__, hal.OutOfRangeError)
    late = queue.fill(untouched, 1, wait=[failing])
    assert isinstance(late.exception(), hal.ExecutionError)
    assert untouched.read() == bytes(4)


@pytest.mark.parametrize("collect", ["wait", "exception", "result", "wait_all", "synchronize"])
def test_an_ordered_queue_refuses_to_go_on_until_told(ordered_queue, queue_failure, make, collect):
    queue, buffer = ordered_queue, make(4)
    failing = queue_failure(queue)
    while not failing.done():
        time.sleep(0.001)
    poisoned = queue.fill(buffer, 1)
    assert poisoned.status is hal.EventStatus.FAILED
    if collect == "exception":
        assert poisoned.exception() is not None
    else:
        others = {"wait_all": lambda: hal.wait_all([failing]), "synchronize": queue.synchronize}
        with pytest.raises(hal.ExecutionError, match="99"):
            (others.get(collect) or getattr(failing, collect))()
    assert buffer.read() == bytes(4)
    queue.fill(buffer, 2)
    queue.synchronize()
    assert buffer.read() == b"\2" * 4


def test_collecting_does_not_release_work_that_was_queued_before(
    device, ordered_queue, queue_failure, make
):
    first, second, buffer = device.user_event(), device.user_event(), make(4)
    failing = queue_failure(ordered_queue, buffer, wait=[first])
    dependent = ordered_queue.fill(buffer, 1, wait=[second])
    first.complete()
    assert failing.exception(PATIENCE) is not None
    second.complete()
    assert dependent.exception(PATIENCE) is not None
    assert buffer.read() == bytes(4)


def test_a_failure_settles_after_the_work_before_it(device, ordered_queue, make):
    slow, doomed = device.user_event(), device.user_event()
    earlier = ordered_queue.fill(make(4), 1, wait=[slow])
    failing = ordered_queue.fill(make(4), 1, wait=[doomed])
    doomed.fail(OSError())
    assert not failing.done()
    slow.complete()
    assert failing.exception(PATIENCE) is not None
    assert earlier.status is hal.EventStatus.COMPLETE


def test_an_async_queue_runs_what_does_not_depend_on_a_failure(open_queue, queue_failure, make):
    queue = open_queue("ASYNC")
    queue_failure(queue)
    queue.call(lambda: 1 / 0)
    queue.fill(make(4), 1).wait(PATIENCE)
    causes = set()
    for _ in range(2):
        with pytest.raises(hal.ExecutionError) as caught:
            queue.synchronize()
        causes.add(type(caught.value.__cause__))
    assert causes == {hal.OutOfRangeError, ZeroDivisionError}
    queue.synchronize()


def test_a_barrier_passes_a_failure_on(device, queue, queue_failure, make):
    gate, buffer = device.user_event(), make(4)
    queue_failure(queue, wait=[gate])
    queue.barrier()
    later = queue.fill(buffer, 1)
    gate.complete()
    assert later.exception(PATIENCE) is not None
    assert buffer.read() == bytes(4)
    queue.fill(buffer, 2).wait(PATIENCE)


def test_a_barrier_that_fails_does_not_end_the_one_before_it(device, queue, make):
    gate, doomed, buffer = device.user_event(), device.user_event(), make(4)
    queue.barrier(gate)
    second = queue.barrier(doomed)
    doomed.fail(OSError())
    assert not second.done()
    later = queue.fill(buffer, 1)
    assert buffer.read() == bytes(4)
    gate.complete()
    assert later.exception(PATIENCE) is not None


def test_a_barrier_that_fails_still_follows_all_earlier_work(device, queue):
    gate, doomed = device.user_event(), device.user_event()
    queue.marker(gate)
    queue.barrier(doomed)
    second = queue.barrier()
    doomed.fail(OSError())
    assert not second.done()
    gate.complete()
    assert second.exception(PATIENCE) is not None


def test_the_message_names_the_command_and_its_buffer(device, queue, make):
    index = make((99).to_bytes(8, "little")).view("i8")
    with device.command_buffer(label="swap") as cb:
        cb.fill(make(4), 1)
        cb.copy_blocks(make(4), make(4), None, index, block_size=4)
    with pytest.raises(hal.ExecutionError, match=r"command 1 \(copy_blocks\) of 'swap'"):
        queue.submit(cb).wait()


def logged_failures(caplog, expected):
    deadline = time.monotonic() + PATIENCE
    while caplog.text.count("nobody waited") < expected and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.01)
    return caplog.text.count("nobody waited")


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_only_a_failure_that_nobody_collects_is_logged(device, queue_failure, caplog, ending):
    queue = device.queue()
    queue_failure(queue).exception()
    queue.call(lambda: 1 / 0)
    queue.marker()
    if ending == "close":
        queue.close()
    del queue
    assert logged_failures(caplog, 1) == 1
    assert "ZeroDivisionError" in caplog.text and "copy_blocks" not in caplog.text
