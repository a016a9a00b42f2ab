"""A call that can never run does not keep alive the object that holds its gate."""

import gc
import weakref

import pytest

import hal

PATIENCE = 30


class Worker:
    def __init__(self, device, ran):
        self.gate, self.semaphore, self.ran = device.user_event(), device.semaphore(), ran
        self.point = self.semaphore.at(5)
        self.queue, self.other = device.queue(), device.queue()

    def step(self):
        self.ran.append(1)

    def open(self):
        self.gate.complete()
        self.semaphore.signal(5)


def partly_signalled(worker):
    event = worker.queue.call(worker.step, wait=[worker.point])
    worker.semaphore.signal(2)
    worker.other.marker(signal=[worker.semaphore.at(3)]).wait()
    return event


def after_another_gate(worker):
    first, last = (hal.device().user_event() for _ in range(2))
    event = worker.queue.call(worker.step, wait=[first, worker.gate, worker.gate, last])
    first.complete()
    last.complete()
    return event


QUEUERS = {
    "user event": lambda w: w.queue.call(w.step, wait=[w.gate]),
    "argument": lambda w: w.queue.call(Worker.step, w, wait=[w.gate]),
    "semaphore": lambda w: w.queue.call(w.step, wait=[w.point]),
    "partly signalled": partly_signalled,
    "behind other work": lambda w: (w.queue.marker(w.gate), w.queue.call(w.step))[1],
    "an event behind other work": lambda w: w.queue.call(
        w.step, wait=[(w.other.marker(w.gate), w.other.marker())[1]]
    ),
    "after another gate": after_another_gate,
    "through an event": lambda w: w.queue.call(w.step, wait=[w.other.marker(w.point)]),
}


@pytest.mark.parametrize("queuer", QUEUERS)
def test_the_object_is_collected_and_its_call_fails(device, queuer):
    worker = Worker(device, ran := [])
    event, gone = QUEUERS[queuer](worker), weakref.ref(worker)
    del worker
    gc.collect()
    assert gone() is None
    assert "dropped" in str(event.exception(PATIENCE)) and not ran


@pytest.mark.parametrize("queuer", QUEUERS)
def test_the_call_runs_if_the_gate_opens_before_the_object_is_dropped(device, open_queue, queuer):
    worker, later = Worker(device, ran := []), device.user_event()
    worker.queue.marker(later)
    event = QUEUERS[queuer](worker)
    gc.collect()
    worker.open()
    del worker
    gc.collect()
    later.complete()
    event.wait(PATIENCE)
    assert ran == [1]


def test_a_call_that_queued_work_will_release_is_kept(device, open_queue):
    worker, later = Worker(device, ran := []), device.user_event()
    event = worker.queue.call(worker.step, wait=[worker.point])
    open_queue().marker(later, signal=[worker.semaphore.at(6)])
    del worker
    gc.collect()
    later.complete()
    event.wait(PATIENCE)
    assert ran == [1]


def test_a_cancelled_call_lets_go_of_its_arguments(device):
    gate, argument = device.user_event(), set()
    gone = weakref.ref(argument)
    with device.queue() as queue:
        event = queue.call(len, argument, wait=[gate])
        del argument
    assert gone() is None and isinstance(event.exception(), hal.ExecutionError)
