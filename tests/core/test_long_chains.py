"""Long chains of queued work need no deep stack, and finished work leaves nothing behind."""

import sys
import threading

import numpy as np
import pytest

import hal

LENGTH = 100_000


@pytest.fixture
def small_stack():
    """Return a function that runs another on a stack that recursion would overflow."""

    def run(function):
        before = threading.stack_size(1 << 20)
        outcome = []
        thread = threading.Thread(target=lambda: outcome.append(function()))
        thread.start()
        threading.stack_size(before)
        thread.join()
        return outcome[0]

    return run


@pytest.mark.parametrize("ending", ["complete", "fail", "drop"])
def test_a_chain_across_queues_ends_and_is_freed(small_stack, ending):
    def run_chain():
        device, cell = hal.device(), bytearray(1)
        queues = [device.queue(hal.QueueMode[name]) for name in ("ASYNC", "ASYNC_ORDERED")]
        gate = event = device.user_event()
        for step in range(LENGTH):
            queue = queues[step % 2]
            event = queue.marker(event) if step % 3 else queue.fill(cell, 1, wait=event)
        if ending == "complete":
            gate.complete()
        elif ending == "fail":
            gate.fail(OSError())
        del gate
        cause = getattr(event.exception(), "__cause__", None)
        for queue in queues:
            queue.close()
        return type(cause), cell.pop()  # which needs every export to have been dropped

    causes = {"complete": type(None), "fail": OSError, "drop": hal.FailedPreconditionError}
    assert small_stack(run_chain) == (causes[ending], ending == "complete")


def test_failures_that_blame_each_other_are_freed(small_stack):
    def run_chain():
        device = hal.device()
        gate = event = device.user_event()
        for _ in range(LENGTH // 5):
            event = device.queue().marker(event)
        gate.fail(OSError())
        return type(event.exception().__cause__)

    assert small_stack(run_chain) is OSError


@pytest.mark.parametrize("mode", hal.QueueMode)
def test_work_whose_events_nobody_keeps_leaves_no_objects(mode):
    queue, array = hal.device().queue(mode), np.zeros(4)
    gate = hal.device().user_event()
    gate.complete()

    def blocks_after(count):
        for _ in range(count):
            queue.fill(array, 1, wait=gate)
            queue.marker()
        queue.synchronize()
        return sys.getallocatedblocks()

    assert -blocks_after(100) + blocks_after(5000) < 500
