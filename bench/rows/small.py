"""Calls so small that their cost is all overhead."""

import numpy as np
from harness import Row

import hal

fill = Row("`Buffer.fill`, 64 B", target=2)


@fill.side("hal")
def _():
    buffer = hal.device().allocator.allocate(64)
    yield "buffer.fill(7)"
    assert buffer.read() == b"\7" * 64


@fill.side("numpy")
def _():
    x = np.zeros(64, np.uint8)
    yield "x.fill(7)"
    assert (x == 7).all()
