"""Calls so small that their cost is all overhead."""

import numpy as np
from harness import Row
from operands import blank, noise
from peers import start_warp, warp_array

import hal

fill = Row("`Buffer.fill`, 64 B", target=2)
copy = Row("Copy, 64 B", target=2)
allocate = Row("Allocate zeroed and free, 4 KiB", target=2)


@fill.side("hal")
def _():
    buffer = hal.device().allocator.allocate(64)
    yield "buffer.fill(7)"
    assert buffer.read() == b"\7" * 64


@fill.side("numpy")
def _():
    x = blank(64)
    yield "x.fill(7)"
    assert (x == 7).all()


@fill.side("torch")
def _():
    import torch

    x = torch.from_numpy(blank(64))
    yield "x.fill_(7)"
    assert (x == 7).all()


@fill.side("warp")
def _():
    x = warp_array(blank(64))
    yield "x.fill_(7)"
    assert (x.numpy() == 7).all()


@copy.side("hal `Buffer.copy_from`")
def _():
    dst, src = map(hal.device().allocator.wrap, (blank(64), noise(64)))
    yield "dst.copy_from(src)"
    assert dst.read() == noise(64).tobytes()


@copy.side("hal `hal.copy`")
def _():
    dst, src = blank(64), noise(64)
    yield "hal.copy(dst, src)"
    assert np.array_equal(dst, noise(64))


@copy.side("numpy")
def _():
    dst, src = blank(64), noise(64)
    yield "dst[...] = src"
    assert np.array_equal(dst, noise(64))


@copy.side("python memoryview")
def _():
    dst, src = map(memoryview, (blank(64), noise(64)))
    yield "dst[:] = src"
    assert dst == noise(64).tobytes()


@copy.side("torch")
def _():
    import torch

    dst, src = map(torch.from_numpy, (blank(64), noise(64)))
    yield "dst.copy_(src)"
    assert np.array_equal(dst, noise(64))


@copy.side("warp")
def _():
    warp = start_warp()
    dst, src = map(warp_array, (blank(64), noise(64)))
    yield "warp.copy(dst, src)"
    assert np.array_equal(dst.numpy(), noise(64))


@allocate.side("hal `allocate`")
def _():
    allocator = hal.device().allocator
    buffer = yield "allocator.allocate(4096)"
    assert buffer.read() == bytes(4096)


@allocate.side("numpy")
def _():
    array = yield "np.zeros(512)"
    assert array.tobytes() == bytes(4096)


@allocate.side("torch")
def _():
    import torch

    tensor = yield "torch.zeros(1024)"
    assert tensor.numpy().tobytes() == bytes(4096)
