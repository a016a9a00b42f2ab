"""Command buffers of many small copies: recording them, and running them again."""

import time

import numpy as np
from harness import Figure, Row
from operands import Scatter, resident_bytes
from peers import Iree, start_warp, warp_array

import hal

record = Row("Record and run 1,000 copies of 256 B", target=2)
replay = Row("Replay 1,000 scattered copies of 256 B", target=1.5)
footprint = Row("Memory for each of 1,000,000 recorded copies", limit=96)
scaling = Row("Record one of {count:,} copies", cases=[{"count": 10**n} for n in (3, 4, 5, 6)])


def record_copies(dst, src, offsets, length):
    with hal.device().command_buffer() as cb:
        for dst_offset, src_offset in offsets:
            cb.copy(dst, src, dst_offset, src_offset, length)
    return cb


def wrap(job):
    return map(hal.device().allocator.wrap, (job.dst, job.src))


@record.side("hal")
def _():
    job = Scatter()
    dst, src = wrap(job)
    yield "record_copies(dst, src, job.offsets, job.LENGTH).run()"
    assert job.is_done()


@replay.side("hal")
def _():
    job = Scatter()
    yield record_copies(*wrap(job), job.offsets, job.LENGTH).run
    assert job.is_done()


@record.side("iree local-sync")
def _():
    iree, job = Iree("local-sync"), Scatter()
    dst, src, length = iree.wrap(job.dst), iree.wrap(job.src), job.LENGTH

    def record_and_run():
        cb = iree.record()
        for dst_offset, src_offset in job.offsets:
            cb.copy(src, dst, src_offset, dst_offset, length)
        cb.end()
        iree.execute(cb)

    yield record_and_run
    assert job.is_done()


@record.side("numpy")
def _():
    job = Scatter()
    dst, src, length = job.dst, job.src, job.LENGTH
    yield "for d, s in job.offsets: dst[d : d + length] = src[s : s + length]"
    assert job.is_done()


@replay.side("numpy")
def _():
    job = Scatter()
    views = job.views(job.dst, job.src)
    yield "for dst, src in views: dst[...] = src"
    assert job.is_done()


@replay.side("torch")
def _():
    import torch

    job = Scatter()
    targets, sources = zip(*job.views(*map(torch.from_numpy, (job.dst, job.src))), strict=True)
    yield "torch._foreach_copy_(targets, sources)"
    assert job.is_done()


def capture_copies(warp, dst, src, job):
    with warp.ScopedCapture() as capture:
        for dst_offset, src_offset in job.offsets:
            warp.copy(dst, src, dst_offset, src_offset, job.LENGTH)
    return capture.graph


@record.side("warp")
def _():
    warp, job = start_warp(), Scatter()
    dst, src = map(warp_array, (job.dst, job.src))
    yield "warp.capture_launch(capture_copies(warp, dst, src, job))"
    assert job.is_done()


@replay.side("warp")
def _():
    warp, job = start_warp(), Scatter()
    dst, src = map(warp_array, (job.dst, job.src))
    graph = capture_copies(warp, dst, src, job)
    yield "warp.capture_launch(graph)"
    assert job.is_done()


def spaced_copies(count):
    """Return buffers and offsets for `count` copies of one byte, none of which can merge."""
    allocator = hal.device().allocator
    dst, src = allocator.allocate(2 * count), allocator.allocate(2 * count)
    dst.fill(0)
    src.fill(1)
    return dst, src, [(offset, offset) for offset in range(0, 2 * count, 2)]


@footprint.side("hal")
def _():
    count = 10**6
    dst, src, offsets = spaced_copies(count)
    before = resident_bytes()
    cb = record_copies(dst, src, offsets, 1)
    yield Figure((resident_bytes() - before) / count, "B")
    cb.run()
    assert dst.read() == b"\1\0" * count


@scaling.side("hal")
def _(count):
    dst, src, offsets = spaced_copies(count)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        cb = record_copies(dst, src, offsets, 1)
        times.append(time.perf_counter() - start)
    yield Figure(float(np.median(times)) / count)
    cb.run()
    assert dst.read() == b"\1\0" * count
