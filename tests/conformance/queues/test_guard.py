"""An immediate call waits for the queued work that conflicts with it, unless that work waits for us."""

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


def run_with_slot(y):
    with hal.device().command_buffer() as cb:
        cb.copy(out := np.empty_like(y), cb.slot("y", y.shape, y.dtype))
    cb.run({"y": y})
    return out


def into_new(operation):
    def read(y):
        operation(out := np.empty(y.shape, y.dtype), y)
        return out

    return read


ARRAY_READERS = {
    "clone": hal.clone,
    "copy": into_new(hal.copy),
    "copy_blocks": into_new(lambda out, y: hal.copy_blocks(out, y, np.arange(len(y)))),
    "fill": into_new(hal.fill),
    "fill with one item": into_new(lambda out, y: hal.fill(out, y[:1])),
    "fill that converts": lambda y: hal.full(y.shape, y, np.int8),
    "fill from a list": into_new(lambda out, y: hal.fill(out[None], [y])),
    "apply": lambda y: hal.apply(np.positive, y),
    "apply to a list": lambda y: hal.apply(np.positive, [y]),
    "stack": lambda y: hal.stack([y])[0],
    "stack its items": lambda y: hal.stack(y[:4]),
    "stack lists": lambda y: hal.stack([[y]]),
    "concatenate": into_new(lambda out, y: hal.concatenate([y[:1], y[1:]], out=out)),
    "update": into_new(lambda out, y: hal.device().queue().update(out, y).wait()),
    "run": run_with_slot,
}
ARRAY_WRITERS = {
    "fill": lambda x: hal.fill(x, 0),
    "copy": lambda x: hal.copy(x, np.zeros(x.shape)),
    "apply": lambda x: hal.apply(np.subtract, x, x, out=x),
    "concatenate": lambda x: hal.concatenate([np.zeros(x.shape)], out=x),
}


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize("step", [1, -2])
def test_immediate_calls_wait_for_queued_work_on_plain_arrays(open_queue, size, step):
    queue = open_queue()
    for name, read in ARRAY_READERS.items():
        x, y = np.ones(size)[::step], np.zeros(size)[::step]
        read(y)  # so that the next call may take its fastest path
        queue.copy(y, x, wait=[queue.call(time.sleep, 0.003)])
        assert read(y).all(), name
    for name, write in ARRAY_WRITERS.items():
        x, y = np.ones(size)[::step], np.zeros(size)[::step]
        write(y)
        queue.copy(y, x, wait=[queue.call(time.sleep, 0.003)])
        write(x)
        queue.synchronize()
        assert y.all() and not x.any(), name


OPENERS = {
    "thread": lambda queue, open_gate: threading.Timer(0.03, open_gate).start(),
    "call": lambda queue, open_gate: queue.call(lambda: (time.sleep(0.03), open_gate())),
    "later call": lambda queue, open_gate: (queue.call(time.sleep, 0.03), queue.call(open_gate)),
    "callback": lambda queue, open_gate: queue.fill(np.empty(1 << 22), 0).add_done_callback(
        lambda event: open_gate()
    ),
    "thread that waits in hal": lambda queue, open_gate: threading.Thread(
        target=lambda event: (event.wait(), open_gate()), args=[queue.fill(np.empty(1 << 23), 0)]
    ).start(),
}


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("reader", ["read", "asarray", "hal.copy", "run"])
def test_gated_work_is_waited_for_if_another_thread_may_open_the_gate(
    device, open_queue, make_mappable, opener, reader
):
    queue, buffer, gate = open_queue(), make_mappable(4), device.user_event()
    semaphore = device.semaphore()
    queue.fill(buffer, 3, wait=[gate])
    OPENERS[opener](open_queue(), gate.complete)
    assert READERS[reader](buffer) == b"\3" * 4
    queue.fill(buffer, 4, wait=[semaphore.at(1)])
    OPENERS[opener](open_queue(), lambda: semaphore.signal(1))
    assert READERS[reader](buffer) == b"\4" * 4


def test_a_call_waits_for_a_gate_that_the_main_thread_opens(device, open_queue, make):
    buffer, gate = make(4), device.user_event()
    open_queue().fill(buffer, 3, wait=[gate])
    read = open_queue().call(buffer.read)
    time.sleep(0.05)
    gate.complete()
    assert read.result(PATIENCE) == b"\3" * 4


def test_the_wait_for_a_gate_ends_with_the_last_other_thread(device, queue, make):
    buffer, gate = make(4), device.user_event()
    queue.fill(buffer, 3, wait=[gate])
    (thread := threading.Timer(0.03, int)).start()
    assert buffer.read() == bytes(4)
    assert not thread.is_alive()


@pytest.mark.parametrize("wait", ["wait", "read", "close"])
@pytest.mark.parametrize("start", ["thread", "call"])
def test_a_thread_that_waits_in_hal_cannot_open_the_gate(device, open_queue, make, start, wait):
    src, dst, gate, other = make(4), make(4), device.user_event(), open_queue()
    copied = open_queue().copy(dst, src, wait=[gate])

    def produce():
        src.write(b"abcd")
        gate.complete()

    if start == "thread":
        threading.Thread(target=produce).start()
        copied.wait()
    else:
        other.call(produce)
        other.fill(after := make(4), 1)
        {"wait": copied.wait, "read": after.read, "close": other.close}[wait]()
    assert dst.read() == b"abcd"


def test_two_threads_that_each_wait_for_the_other_to_open_a_gate_are_told(run_script):
    source = """
    import threading, hal

    def read():
        try:
            print(buffer.read())
        except hal.FailedPreconditionError as error:
            print(error)
            gate.complete()

    buffer, gate = hal.device().allocator.allocate(1), hal.device().user_event()
    hal.device().queue().fill(buffer, 65, wait=[gate])
    meeting = threading.Barrier(2)
    for _ in range(2):
        threading.Thread(target=lambda: (meeting.wait(), read())).start()
    """
    printed = run_script(source).stdout
    assert "wait=False" in printed and "x00" not in printed


def test_an_exit_handler_does_not_wait_for_a_daemon_thread_to_open_a_gate(run_script):
    source = """
    import atexit, threading, hal

    buffer, gate = hal.device().allocator.allocate(1), hal.device().user_event()
    hal.device().queue().fill(buffer, 1, wait=[gate])
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    atexit.register(lambda: print(list(buffer.read())))
    """
    assert run_script(source).stdout == "[0]\n"


@pytest.fixture
def bystander():
    """A thread that might open any gate, and opens none."""
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait, name="bystander")
    thread.start()
    yield
    stop.set()
    thread.join()


def test_wait_false_goes_ahead(device, open_queue, make_mappable, bystander):
    queue, buffer, x, gate = open_queue(), make_mappable(8), np.zeros(2), device.user_event()
    queue.fill(buffer, 3, wait=[gate])
    queue.fill(x, 3)
    with hal.device().command_buffer() as cb:
        cb.fill(x, 1)
    buffer.fill(1, wait=False)
    buffer.write(b"a", wait=False)
    buffer.copy_from(b"b", 1, wait=False)
    buffer.read_into(target := bytearray(3), wait=False)
    buffer.map(hal.MemoryAccess.READ, wait=False).unmap()
    assert target == buffer.read(0, 3, wait=False) == bytes(buffer.asarray(wait=False)[:3])
    assert target == b"ab\1"
    cb.run(wait=False)
    hal.fill(x[:1], 2, wait=False)
    hal.copy(x, x[::-1], wait=False)
    hal.copy_blocks(x, x, [0], [1], wait=False)
    for result in (
        hal.clone(x, wait=False),
        hal.apply(np.positive, x, wait=False),
        hal.stack([x], wait=False)[0],
        hal.concatenate([x.astype(int)[:1], x[1:]], wait=False),
    ):
        assert result.tolist() == [2, 2]
    with pytest.raises(TypeError, match="only a queue"):
        hal.fill(x, 0, wait=[gate])


def test_a_long_wait_for_a_gate_is_explained_once(caplog):
    host = hal.device()
    buffer, gate = host.allocator.allocate(4), host.user_event()
    host.queue().fill(buffer, 3, wait=[gate])

    def open_once_logged():
        deadline = time.monotonic() + PATIENCE
        while not caplog.records and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.2)
        gate.complete()

    threading.Thread(target=open_once_logged, name="opener").start()
    assert buffer.read() == b"\3" * 4
    (message,) = (each.getMessage() for each in caplog.records if each.levelname == "WARNING")
    assert all(word in message for word in ("fill", "opener", "wait=False"))
