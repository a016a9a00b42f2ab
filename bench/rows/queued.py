"""What it costs to hand work to a queue and to wait for it."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from queue import SimpleQueue

import numpy as np
from harness import Figure, MiB, Row
from operands import Scatter, blank, noise, resident_bytes
from peers import Iree, Pocl

import hal

# An idle queue of hal's does brief work inside the call, so these two count peers with no queue.
one = Row("One 64 B copy that an idle queue runs inside the call", 2, against=("iree", "pocl"))
many = Row("1,000 copies of 256 B that an idle queue runs inside the call", 8, against=("pocl",))
# Here every side holds all the copies back, and is timed until it has made them.
held = Row("One of 1,000 copies of 256 B that wait behind an event", per=Scatter.COUNT)
pending = Row(
    "Submit one of {count:,} pending copies", cases=[{"count": 10**power} for power in (3, 4, 5)]
)
ping_pong = Row("One turn of a semaphore ping-pong between two queues", per=200)
awaiting = Row("`await` a copy of 256 KiB")
overlap = Row("Copy 256 MiB beside 15 ms of pure Python")
forgotten = Row("Memory for each of 1,000,000 queued copies whose events nobody keeps", limit=1)


@one.side("hal")
def _():
    queue = hal.device().queue()
    dst, src = map(hal.device().allocator.wrap, (blank(64), noise(64)))
    yield "queue.copy(dst, src).wait()"
    assert dst.read() == noise(64).tobytes()


# Slices of these are the plain ways to copy.
SLICEABLE = {"numpy": np.asarray, "python memoryview": memoryview}


def plain_one(convert):
    dst, src = convert(blank(64)), convert(noise(64))
    yield "dst[:] = src" if convert is memoryview else "dst[...] = src"
    assert np.array_equal(dst, noise(64))


def plain_many(convert):
    job = Scatter()
    dst, src = convert(job.dst), convert(job.src)
    yield "for d, s in job.offsets: dst[d : d + 256] = src[s : s + 256]"
    assert job.is_done()


def plain_held(convert):
    job, jobs, done = Scatter(), SimpleQueue(), SimpleQueue()
    dst, src = convert(job.dst), convert(job.src)

    def serve():
        for gate in iter(jobs.get, None):
            gate.get()
            for d, s in iter(jobs.get, None):
                dst[d : d + 256] = src[s : s + 256]
            done.put(None)

    def submit_and_release():
        jobs.put(gate := SimpleQueue())
        for d, s in job.offsets:
            jobs.put((d, s))
        jobs.put(None)
        gate.put(None)
        done.get()

    threading.Thread(target=serve, daemon=True).start()
    yield submit_and_release
    jobs.put(None)
    assert job.is_done()


for name, convert in SLICEABLE.items():
    one.side(name)(partial(plain_one, convert))
    many.side(f"{name} loop")(partial(plain_many, convert))
    held.side(f"{name} on a thread, by `SimpleQueue`")(partial(plain_held, convert))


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


@many.side("pocl")
def _():
    pocl, job = Pocl(), Scatter()
    copy, queue, dst, src = pocl.copy, pocl.queue, pocl.wrap(job.dst), pocl.wrap(job.src)
    yield "for d, s in job.offsets: copy(queue, src, dst, 256, s, d)\nqueue.finish()"
    assert job.is_done()


def hal_held(mode):
    device, job = hal.device(), Scatter()
    queue = device.queue(mode)
    dst, src = map(device.allocator.wrap, (job.dst, job.src))

    def submit_and_release():
        gate = device.user_event()
        queue.barrier(gate)
        for d, s in job.offsets:
            queue.copy(dst, src, d, s, 256)
        gate.complete()
        queue.synchronize()

    yield submit_and_release
    assert job.is_done()


def hal_pending(mode, count):
    device = hal.device()
    queue, dst, src = device.queue(mode), blank(2 * count), noise(2 * count)
    target, source = map(device.allocator.wrap, (dst, src))
    times = []
    for _ in range(max(7, 100_000 // count)):
        gate = device.user_event()
        queue.barrier(gate)
        start = time.perf_counter()
        for offset in range(0, 2 * count, 2):
            queue.copy(target, source, offset, offset, 1)
        times.append(time.perf_counter() - start)
        gate.complete()
        queue.synchronize()
    yield Figure(float(np.median(times)) / count)
    assert np.array_equal(dst[::2], src[::2])


def hal_many(mode):
    queue, job = hal.device().queue(mode), Scatter()
    dst, src = map(hal.device().allocator.wrap, (job.dst, job.src))
    yield "for d, s in job.offsets: queue.copy(dst, src, d, s, 256)\nqueue.synchronize()"
    assert job.is_done()


for mode in hal.QueueMode:
    many.side(f"hal {mode.name}")(partial(hal_many, mode))
    if mode is not hal.QueueMode.SYNC:
        held.side(f"hal {mode.name}")(partial(hal_held, mode))
        pending.side(f"hal {mode.name}")(partial(hal_pending, mode))


@held.side("pocl")
def _():
    pocl, job = Pocl(), Scatter()
    copy, queue, dst, src = pocl.copy, pocl.queue, pocl.wrap(job.dst), pocl.wrap(job.src)

    def submit_and_release():
        gate = pocl.api.UserEvent(pocl.context)
        pocl.api.enqueue_barrier(queue, [gate])
        for d, s in job.offsets:
            copy(queue, src, dst, 256, s, d)
        gate.set_status(pocl.api.command_execution_status.COMPLETE)
        queue.finish()

    yield submit_and_release
    assert job.is_done()


@held.side("iree local-task")
def _():
    iree, job = Iree("local-task"), Scatter()
    device = iree.device
    pairs = [(iree.wrap(dst), iree.wrap(src)) for dst, src in job.views(job.dst, job.src)]

    def submit_and_release():
        order = device.create_semaphore(0)
        for step, (dst, src) in enumerate(pairs, 1):
            device.queue_copy(src, dst, [(order, step)], [(order, step + 1)])
        order.signal(1)
        order.wait(len(pairs) + 1)

    yield submit_and_release
    assert job.is_done()


@ping_pong.side("hal")
def _():
    device, array = hal.device(), blank(64)
    queues = device.queue(), device.queue()
    dst, src = map(device.allocator.wrap, (array, noise(64)))

    def play():
        ball = device.semaphore()
        for turn in range(1, 201):
            queues[turn % 2].copy(dst, src, wait=ball.at(turn), signal=ball.at(turn + 1))
        ball.signal(1)
        ball.wait(201)

    yield play
    assert np.array_equal(array, noise(64))


@ping_pong.side("iree local-task")
def _():
    iree, array = Iree("local-task"), blank(64)
    device, dst, src = iree.device, iree.wrap(array), iree.wrap(noise(64))

    def play():
        ball = device.create_semaphore(0)
        for turn in range(1, 201):
            device.queue_copy(src, dst, [(ball, turn)], [(ball, turn + 1)])
        ball.signal(1)
        ball.wait(201)

    yield play
    assert np.array_equal(array, noise(64))


def time_awaits(start_copy):
    dst, src = blank(MiB // 4), noise(MiB // 4)

    async def main():
        times = []
        for _ in range(2000):
            start = time.perf_counter()
            await start_copy(dst, src)
            times.append(time.perf_counter() - start)
        return float(np.median(times))

    yield Figure(asyncio.run(main()))
    assert np.array_equal(dst, src)


awaiting.side("hal")(lambda: time_awaits(hal.device().queue().copy))
awaiting.side("numpy in `run_in_executor`")(
    lambda: time_awaits(partial(run_in_executor, np.copyto))
)


def run_in_executor(*call):
    return asyncio.get_running_loop().run_in_executor(None, *call)


def beside_python(start_copy):
    dst, src = blank(256 * MiB), noise(256 * MiB)

    def both():
        done = start_copy(dst, src)
        end = time.thread_time() + 0.015
        while time.thread_time() < end:
            sum(range(1000))
        done.result()

    yield both
    assert np.array_equal(dst, src)


overlap.side("hal")(lambda: beside_python(hal.device().queue().copy))
overlap.side("numpy on a thread")(
    lambda: beside_python(partial(ThreadPoolExecutor(1).submit, np.copyto))
)


@forgotten.side("hal")
def _():
    device, dst, src = hal.device(), blank(64), noise(64)
    queue, semaphore = device.queue(), device.semaphore()

    def resident_after(count):
        for _ in range(count):  # a signal keeps each from being done without the graph
            queue.copy(dst, src, signal=semaphore.at(semaphore.value + 1))
        queue.synchronize()
        return resident_bytes()

    before = resident_after(100_000)
    yield Figure(max(resident_after(1_000_000) - before, 0) / 1_000_000, "B")
    assert np.array_equal(dst, src)
