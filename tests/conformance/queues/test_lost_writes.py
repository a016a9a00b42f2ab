"""Reading bytes that failed work did not write raises the failure, until someone has seen it."""

import mmap
import time
import weakref

import numpy as np
import pytest

import hal


def settle(queue):
    """Let the work end without collecting its failure."""
    while queue.has_pending_work():
        time.sleep(0.001)


def run_copy(buffer):
    with buffer.allocator.device.command_buffer(hal.CommandBufferMode.ONE_SHOT) as cb:
        cb.copy(bytearray(4), buffer)
    cb.run()


READERS = {
    "read": lambda buffer: buffer.read(),
    "subspan": lambda buffer: buffer.subspan(1).read(),
    "asarray": lambda buffer: buffer.asarray(),
    "buffer protocol": bytes,
    "map": lambda buffer: buffer.map(hal.MemoryAccess.READ),
    "clone": hal.clone,
    "stack": lambda buffer: hal.stack([buffer.view(np.uint8)]),
    "run": run_copy,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("is_settled", [False, True])
def test_a_read_raises_and_collects_the_failure(
    ordered_queue, queue_failure, make_mappable, reader, is_settled
):
    buffer = make_mappable(4)
    ordered_queue.call(time.sleep, 0.003)
    failed = queue_failure(ordered_queue)
    if is_settled:
        settle(ordered_queue)
    ordered_queue.fill(buffer, 1, wait=[] if is_settled else [failed])
    with pytest.raises(hal.ExecutionError, match="copy_blocks") as raised:
        READERS[reader](buffer)
    assert isinstance(raised.value.__cause__, IndexError)
    ordered_queue.fill(buffer, 2)
    assert buffer.read() == b"\2" * 4


def test_the_failed_command_itself_counts_even_once_its_queue_has_gone(device, queue_failure, make):
    buffer, queue = make(4), device.queue()
    queue_failure(queue, buffer)
    settle(queue)
    del queue
    time.sleep(0.05)
    with pytest.raises(hal.ExecutionError):
        buffer.read()
    assert buffer.read() == bytes(4)


def test_work_that_fails_behind_running_work_is_waited_for(device, open_queue, make):
    queue, buffer, doomed = open_queue(), make(4), device.user_event()
    doomed.fail(OSError("no disk"))
    queue.call(time.sleep, 0.02)
    queue.fill(buffer, 1, wait=[doomed])
    with pytest.raises(hal.ExecutionError, match="no disk"):
        buffer.read()


def test_each_queue_that_a_failure_reached_must_be_told(open_queue, queue_failure, make):
    first, second, buffer = open_queue(), open_queue(), make(4)
    second.marker(wait=[queue_failure(first)])
    with pytest.raises(hal.ExecutionError):
        first.synchronize()
    second.fill(buffer, 1)
    with pytest.raises(hal.ExecutionError):
        buffer.read()
    second.fill(buffer, 1).wait()


def test_other_bytes_and_collected_failures_raise_nothing(open_queue, queue_failure, make):
    queue, buffer, source = open_queue(), make(8), make(b"abcd")
    queue_failure(queue)
    skipped = queue.copy(buffer, source, 4)
    settle(queue)
    assert buffer.read(0, 4) == buffer.read(4, wait=False) == bytes(4)
    assert source.read() == b"abcd"
    buffer.fill(7)
    assert skipped.exception() is not None
    assert buffer.read() == b"\7" * 8


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize(
    "make_operand",
    [
        lambda: np.zeros((4, 4), np.uint8)[:, 1],
        lambda: hal.zeros(4, np.uint8),
        lambda: np.zeros(4, np.uint8).view(Subclass)[1:],
        lambda: bytearray(4),
        lambda: memoryview(np.zeros(4, np.int32)),
        lambda: mmap.mmap(-1, 4),
        lambda: pytest.importorskip("torch").zeros(4)[1:],
    ],
)
@pytest.mark.parametrize("is_bound", [False, True])
def test_any_operand_is_covered(device, open_queue, queue_failure, make_operand, is_bound):
    queue, operand = open_queue(), make_operand()
    like = hal.clone(operand)
    with device.command_buffer() as cb:
        cb.fill(cb.slot("x", like.shape, like.dtype) if is_bound else operand, 1)
    queue_failure(queue)
    queue.submit(cb, bindings={"x": operand} if is_bound else None)
    del cb
    settle(queue)
    time.sleep(0.02)
    with pytest.raises(hal.ExecutionError):
        hal.clone(operand)


@pytest.mark.parametrize(
    ("make_owner", "view"),
    [
        (lambda: hal.device().allocator.allocate(4), np.asarray),
        (lambda: np.zeros(4), lambda owner: owner.view(Subclass)),
        (lambda: hal.zeros(4), lambda owner: np.lib.stride_tricks.as_strided(owner, (2,), (16,))),
        (lambda: bytearray(4), lambda owner: np.frombuffer(owner, np.uint8)),
        (lambda: mmap.mmap(-1, 4), lambda owner: np.ndarray(4, np.uint8, owner)),
        (lambda: pytest.importorskip("torch").zeros(4), lambda owner: owner.numpy()),
    ],
)
def test_a_lost_write_outlasts_the_view_that_it_went_through(
    open_queue, queue_failure, make_owner, view
):
    queue, owner = open_queue(), make_owner()
    queue_failure(queue)
    settle(queue)
    queue.fill(view(owner), 1)
    time.sleep(0.02)
    with pytest.raises(hal.ExecutionError):
        hal.clone(owner)


def test_a_failure_neither_keeps_operands_nor_follows_their_addresses(open_queue, queue_failure):
    queue = open_queue()
    queue_failure(queue)
    for _ in range(20):
        array = hal.zeros(1000)
        assert not hal.clone(array).any()
        queue.fill(array, 1)
        settle(queue)
        gone = weakref.ref(array)
        del array
        deadline = time.monotonic() + 30
        while gone() is not None:
            assert time.monotonic() < deadline
            time.sleep(0.001)
    with pytest.raises(hal.ExecutionError):
        queue.synchronize()
