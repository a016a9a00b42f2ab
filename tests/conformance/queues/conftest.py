"""Queues of each mode, and work that fails when it runs."""

import numpy as np
import pytest

import hal


@pytest.fixture
def open_queue(device):
    """Return a function that makes a queue, which is closed when the test ends."""
    opened = []

    def open_one(mode="IN_ORDER", **options):
        opened.append(device.queue(hal.QueueMode[mode], **options))
        return opened[-1]

    yield open_one
    for queue in opened:
        queue.close()


@pytest.fixture(params=["IN_ORDER", "ASYNC_ORDERED", "ASYNC"])
def queue(request, open_queue):
    """A queue of each mode that returns before its work is done."""
    return open_queue(request.param)


@pytest.fixture(params=["IN_ORDER", "ASYNC_ORDERED"])
def ordered_queue(request, open_queue):
    return open_queue(request.param)


@pytest.fixture
def queue_failure(make):
    """Return a function that queues a copy to `dst` from a block that does not exist."""
    src, index = make(4), make(np.int64(99).tobytes()).view(np.int64)

    def submit(queue, dst=None, **links):
        dst = make(4) if dst is None else dst
        return queue.copy_blocks(dst, src, None, index, block_size=4, **links)

    return submit
