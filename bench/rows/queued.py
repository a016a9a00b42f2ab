"""What it costs to hand small copies to a queue and wait for them."""

from itertools import count

import numpy as np
from harness import Row
from operands import Scatter, blank, noise
from peers import Iree, Pocl

import hal

one = Row("Queue one 64 B copy and wait", target=2)
many = Row("Queue 1,000 copies of 256 B, then synchronize", target=8)


@one.side("hal")
def _():
    queue = hal.device().queue()
    dst, src = map(hal.device().allocator.wrap, (blank(64), noise(64)))
    yield "queue.copy(dst, src).wait()"
    assert dst.read() == noise(64).tobytes()


def iree_one(driver):
    iree, array = Iree(driver), blank(64)
    device, semaphore, steps = iree.device, iree.semaphore, count(1)
    dst, src = iree.wrap(array), iree.wrap(noise(64))
    yield "n = next(steps); device.queue_copy(src, dst, (), [(semaphore, n)]); semaphore.wait(n)"
    assert np.array_equal(array, noise(64))


one.side("iree local-sync")(lambda: iree_one("local-sync"))
one.side("iree local-task")(lambda: iree_one("local-task"))


@one.side("pocl")
def _():
    pocl, array = Pocl(), blank(64)
    copy, queue, dst, src = pocl.copy, pocl.queue, pocl.wrap(array), pocl.wrap(noise(64))
    yield "copy(queue, src, dst, 64).wait()"
    assert np.array_equal(array, noise(64))


@many.side("hal")
def _():
    queue, job = hal.device().queue(), Scatter()
    dst, src = map(hal.device().allocator.wrap, (job.dst, job.src))
    yield "for d, s in job.offsets: queue.copy(dst, src, d, s, 256)\nqueue.synchronize()"
    assert job.is_done()


@many.side("pocl")
def _():
    pocl, job = Pocl(), Scatter()
    copy, queue, dst, src = pocl.copy, pocl.queue, pocl.wrap(job.dst), pocl.wrap(job.src)
    yield "for d, s in job.offsets: copy(queue, src, dst, 256, s, d)\nqueue.finish()"
    assert job.is_done()
