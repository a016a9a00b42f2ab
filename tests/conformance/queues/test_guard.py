"""A Buffer waits for the queued work that conflicts with it, unless that work waits for us."""

import threading
import time

import numpy as np
import pytest

import hal

PATIENCE = 30


def read_into(buffer):
    buffer.read_into(target := bytearray(4))
    return bytes(target)


def copy_out(buffer):
    hal.copy(target := bytearray(4), buffer)
    return bytes(target)


def run_copy(buffer):
    with buffer.allocator.device.command_buffer() as cb:
        cb.copy(target := bytearray(4), buffer)
    cb.run()
    return bytes(target)


def through_mapping(buffer):
    with buffer.map(hal.MemoryAccess.READ) as mapping:
        return bytes(mapping)


READERS = {
    "read": lambda buffer: buffer.read(),
    "subspan": lambda buffer: buffer.subspan(0, 4).read(),
    "asarray": lambda buffer: buffer.asarray().tobytes(),
    "buffer protocol": bytes,
    "DLPack": lambda buffer: np.from_dlpack(buffer).tobytes(),
    "read_into": read_into,
    "hal.copy": copy_out,
    "run": run_copy,
    "map": through_mapping,
}


@pytest.mark.parametrize("reader", READERS)
def test_reading_waits_for_a_queued_write(queue, make_mappable, reader):
    buffer = make_mappable(4)
    queue.fill(buffer, 1, wait=[queue.call(time.sleep, 0.01)])
    assert READERS[reader](buffer) == b"\1" * 4


def test_writing_waits_for_a_queued_read(queue, make):
    src, dst = make(b"abcd"), make(4)
    queue.copy(dst, src, wait=[queue.call(time.sleep, 0.01)])
    src.fill(0)
    assert dst.read() == b"abcd"


def test_other_bytes_and_other_readers_are_not_waited_for(queue, make):
    buffer, release = make(b"abcdefgh"), threading.Event()
    event = queue.copy(buffer, buffer, 0, 2, 2, wait=[queue.call(release.wait, PATIENCE)])
    buffer.fill(0, 4)
    assert buffer.read(2) == b"cd\0\0\0\0"
    assert not event.done()
    release.set()


def test_work_that_waits_for_the_caller_is_not_waited_for(device, queue, open_queue, make):
    buffer, semaphore = make(4), device.semaphore()
    gated = open_queue().marker(wait=[semaphore.at(1)])
    queue.fill(buffer, 1, wait=[gated])
    assert buffer.read() == bytes(4)
    semaphore.signal(1)
    assert buffer.read() == b"\1" * 4


def test_work_that_another_queue_will_signal_is_waited_for(device, queue, open_queue, make):
    buffer, semaphore = make(4), device.semaphore()
    queue.fill(buffer, 1, wait=[semaphore.at(1)])
    open_queue().call(time.sleep, 0.01, signal=[semaphore.at(1)])
    assert buffer.read() == b"\1" * 4


def test_a_read_leaves_a_failure_for_its_queue_to_raise(queue, queue_failure, make):
    buffer = make(4)
    queue.fill(buffer, 1, wait=[queue_failure(queue)])
    assert buffer.read() == bytes(4)
    with pytest.raises(hal.ExecutionError):
        queue.synchronize()


WAITS = {
    "wait": lambda semaphore: semaphore.wait(1),
    "wait_all": lambda semaphore: hal.wait_all([semaphore.at(1), semaphore.at(0)]),
    "wait_any": lambda semaphore: hal.wait_any([semaphore.at(2), semaphore.at(1)]),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_call_that_begins_to_wait_for_the_caller_ends_the_wait(device, ordered_queue, make, wait):
    buffer, semaphore = make(4), device.semaphore()
    ordered_queue.call(lambda: (time.sleep(0.02), WAITS[wait](semaphore)))
    ordered_queue.fill(buffer, 1)
    assert buffer.read() == bytes(4)
    semaphore.signal(1)
    assert buffer.read() == b"\1" * 4


def test_work_counts_as_free_as_soon_as_its_signal_shows(device, open_queue, make):
    producer, consumer, semaphore = open_queue(), open_queue(), device.semaphore()
    buffer, large = make(4), make(256 << 10)
    for value in range(1, 200):
        consumer.fill(buffer, value, wait=[semaphore.at(value)])
        producer.fill(large, 0, signal=[semaphore.at(value)])
        semaphore.wait(value)
        assert buffer.read(0, 1)[0] == value


def test_a_call_that_has_another_way_to_wake_is_waited_for(device, open_queue, make):
    queue, buffer, gate = open_queue(), make(4), device.user_event()
    queue.call(hal.wait_any, [gate, open_queue().call(time.sleep, 0.06)])
    queue.fill(buffer, 1)
    assert buffer.read() == b"\1" * 4


@pytest.mark.parametrize("ahead", [2, 3, 4, 40])
def test_the_wait_is_right_however_far_down_a_queue_the_signal_is(
    device, queue, open_queue, make, ahead
):
    other, semaphore, gate, buffer = open_queue(), device.semaphore(), device.user_event(), make(8)
    other.call(time.sleep, 0.01)
    for _ in range(ahead):
        other.marker()
    other.marker(signal=semaphore.at(1))
    other.marker(gate)
    gated = [other.marker() for _ in range(10 * ahead)][-1]
    queue.fill(buffer, 1, 0, 4, wait=semaphore.at(1))
    queue.fill(buffer, 2, 4, 4, wait=gated)
    assert buffer.read() == b"\1\1\1\1\0\0\0\0"
    gate.complete()
    assert buffer.read() == b"\1\1\1\1\2\2\2\2"


def test_two_calls_that_read_what_follows_each_other_both_end(device, open_queue, make):
    gate, meeting, buffers = device.user_event(), threading.Barrier(2), [make(4), make(4)]
    fills = []
    for own, other in buffers, buffers[::-1]:
        queue = open_queue()
        queue.call(lambda other: (meeting.wait(PATIENCE), other.read()), other, wait=gate)
        fills.append(queue.fill(own, 1))
    gate.complete()
    hal.wait_all(fills, PATIENCE)


def test_a_call_that_reads_gives_way_to_a_call_that_waits_for_it(device, open_queue, make):
    waiter, reader, gate, buffer = open_queue(), open_queue(), device.user_event(), make(4)
    read = reader.call(lambda: (time.sleep(0.01), buffer.read())[1], wait=gate)
    waited = waiter.call(lambda: (time.sleep(0.02), read.result())[1], wait=gate)
    waiter.fill(buffer, 1)
    gate.complete()
    assert waited.result(PATIENCE) == bytes(4)
