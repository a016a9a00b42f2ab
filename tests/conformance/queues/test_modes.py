"""What each mode orders, and what it lets overlap."""

import gc
import threading
import warnings

import numpy as np
import pytest

import hal

PATIENCE = 30


def test_a_sync_queue_returns_when_the_work_is_done(device, open_queue, make):
    queue, buffer, gate = open_queue("SYNC"), make(4 << 20), device.user_event()
    threading.Timer(0.02, gate.complete).start()
    assert queue.fill(buffer, 1, wait=[gate]).status is hal.EventStatus.COMPLETE
    assert not queue.has_pending_work()


def test_a_sync_queue_raises_the_failure_and_goes_on(open_queue, queue_failure, make):
    queue = open_queue("SYNC")
    with pytest.raises(hal.ExecutionError, match="99"):
        queue_failure(queue)
    assert queue.fill(make(4), 1).status is hal.EventStatus.COMPLETE


# Each pair is (first, second) as (dst offset, src offset) of copies of 8 bytes.
HAZARDS = {
    "read after write": ((8, 32), (48, 15)),
    "write after read": ((32, 8), (1, 48)),
    "write after write": ((8, 32), (15, 48)),
}
INDEPENDENT = {
    "read after read": ((0, 32), (16, 32)),
    "touching writes": ((0, 32), (8, 48)),
    "a write that touches a read": ((0, 32), (40, 48)),
}


@pytest.mark.parametrize("case", [*HAZARDS, *INDEPENDENT])
def test_async_ordered_holds_back_only_what_conflicts(device, open_queue, make, case):
    first, second = (HAZARDS | INDEPENDENT)[case]
    queue, gate = open_queue("ASYNC_ORDERED"), device.user_event()
    buffer, model = make(bytes(range(64))), bytearray(range(64))
    queue.copy(buffer, buffer, *first, 8, wait=[gate])
    # Through other objects, since overlap is judged by address.
    later = queue.copy(buffer.subspan(second[0], 8), buffer.subspan(second[1], 8))
    if case in HAZARDS:
        with pytest.raises(TimeoutError):
            later.wait(0.01)
    else:
        later.wait(PATIENCE)
    gate.complete()
    queue.synchronize()
    for dst, src in first, second:
        model[dst : dst + 8] = model[src : src + 8]
    assert buffer.read() == model


def test_async_ordered_sees_the_bindings_of_a_submission(device, open_queue, make):
    queue, gate = open_queue("ASYNC_ORDERED"), device.user_event()
    first, second = make(4), make(4)
    with device.command_buffer() as cb:
        cb.fill(cb.slot("out", 4, "u1"), 7)
    queue.fill(first, 1, wait=[gate])
    queue.submit(cb, bindings={"out": second}).wait(PATIENCE)
    assert not queue.submit(cb, bindings={"out": first}).done()
    gate.complete()
    queue.synchronize()
    assert first.read() == second.read() == b"\7" * 4


def test_async_ordered_waits_for_every_one_of_many_readers(device, open_queue, make):
    queue, source = open_queue("ASYNC_ORDERED"), make(b"abcd")
    gates = [device.user_event() for _ in range(100)]
    copies = [make(4) for _ in gates]
    for copy, gate in zip(copies, gates, strict=True):
        queue.copy(copy, source, wait=[gate])
    overwrite = queue.fill(source, 0)
    for gate in reversed(gates):
        assert not overwrite.done()
        gate.complete()
    queue.synchronize()
    assert {copy.read() for copy in copies} == {b"abcd"}


def test_async_ordered_signals_in_submission_order(device, open_queue, make):
    queue, gate, semaphore = open_queue("ASYNC_ORDERED"), device.user_event(), device.semaphore()
    queue.fill(make(4), 1, wait=[gate], signal=[semaphore.at(1)])
    queue.fill(make(4), 1, signal=[semaphore.at(2)])
    with pytest.raises(TimeoutError):
        semaphore.wait(1, timeout=0.02)
    gate.complete()
    queue.synchronize()
    assert semaphore.value == 2


def test_async_orders_nothing_but_waits(device, open_queue, make):
    queue, gate, buffer = open_queue("ASYNC"), device.user_event(), make(4)
    held = queue.fill(buffer, 1, wait=[gate])
    queue.fill(buffer, 2).wait(PATIENCE)
    assert held.status is hal.EventStatus.QUEUED
    gate.complete()
    held.wait()
    assert buffer.read() == b"\1" * 4


def test_a_marker_is_for_all_earlier_work_and_holds_back_none(device, open_queue, make):
    queue, gate = open_queue("ASYNC"), device.user_event()
    queue.fill(make(4), 1, wait=[gate])
    free = queue.fill(make(4), 1)
    marker = queue.marker()
    queue.marker(wait=[free]).wait(PATIENCE)
    queue.fill(make(4), 1).wait(PATIENCE)
    assert not marker.done()
    gate.complete()
    marker.wait(PATIENCE)


@pytest.mark.parametrize("with_list", [False, True])
def test_a_barrier_holds_back_later_work(device, queue, make, with_list):
    gate = device.user_event()
    held = queue.fill(make(4), 1, wait=[gate])
    queue.barrier(wait=[held] if with_list else [])
    later = queue.fill(make(4), 1)
    with pytest.raises(TimeoutError):
        later.wait(0.01)
    gate.complete()
    later.wait(PATIENCE)
    assert held.done()


def test_work_waits_for_a_queue_of_another_device(device, queue, make):
    host_queue, gate = hal.device().queue(), device.user_event()
    staged, result, buffer = bytearray(4), bytearray(4), make(4)
    filled = host_queue.fill(staged, 5, wait=[gate])
    uploaded = queue.copy(buffer, staged, wait=filled)
    downloaded = queue.copy(staged, buffer, wait=uploaded)
    last = host_queue.copy(result, staged, wait=downloaded)
    gate.complete()
    last.wait(PATIENCE)
    assert result == b"\5" * 4


def test_work_makes_progress_with_nobody_waiting(queue, make):
    ended = threading.Event()
    queue.fill(make(8 << 20), 1).add_done_callback(lambda event: ended.set())
    assert ended.wait(PATIENCE)
    assert not queue.has_pending_work()


def test_dropping_a_queue_neither_cancels_nor_loses_its_work(device, make):
    gate, semaphore, buffer = device.user_event(), device.semaphore(), make(4)
    device.queue().fill(buffer, 3, wait=[gate], signal=[semaphore.at(1)])
    gc.collect()
    gate.complete()
    semaphore.wait(1, PATIENCE)
    assert buffer.read() == b"\3" * 4


def test_a_new_queue_has_nothing_of_a_released_one(device, queue_failure, make):
    for _ in range(3):
        queue = device.queue(hal.QueueMode.ASYNC, profile=True, label="old")
        queue_failure(queue).exception()
        queue.close()
        del queue
        queue = device.queue()
        assert repr(queue) == "<hal.Queue IN_ORDER, 0 pending>"
        queue.fill(make(4), 1).wait()
        queue.synchronize()


def test_closing_cancels_only_what_can_never_run(device, queue, make):
    gate, buffer = device.user_event(), make(4 << 20)
    able, stuck = queue.fill(buffer, 1), queue.fill(make(4), 1, wait=[gate])
    queue.close()
    assert able.status is hal.EventStatus.COMPLETE
    with pytest.raises(hal.ExecutionError, match="closed"):
        stuck.wait()
    gate.complete()


def test_a_queued_mapping_sees_earlier_work_and_feeds_later_work(
    device, ordered_queue, make, make_mappable
):
    queue, gate, buffer, out = ordered_queue, device.user_event(), make_mappable(4), make(4)
    queue.fill(buffer, 1, wait=[gate])
    mapping, mapped = queue.map(buffer, hal.MemoryAccess.READ | hal.MemoryAccess.WRITE)
    assert not mapped.done()
    with pytest.raises(hal.FailedPreconditionError, match="SCOPED"):
        queue.copy(out, buffer)
    gate.complete()
    mapped.wait(PATIENCE)
    mapping.asarray()[:2] += 1
    queue.unmap(mapping)
    queue.copy(out, buffer).wait(PATIENCE)
    assert out.read() == b"\2\2\1\1"
    with pytest.raises(hal.FailedPreconditionError):
        queue.unmap(mapping)


def test_a_fill_that_warns_follows_what_the_warning_queued():
    queue, gate, x = hal.device().queue(), hal.device().user_event(), np.zeros(4, np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda *_: queue.fill(x, 1, wait=gate)
        done = queue.fill(x, 1e300)
    gate.complete()
    done.wait()
    queue.synchronize()
    assert np.isinf(x).all()
