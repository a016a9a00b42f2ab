"""Random commands over subspans that alias, compared with the same commands on bytearrays."""

import random

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

import hal


def draw_range(rng, size):
    """Return (offset, length). Multiples of 16 make ranges touch and coincide often."""
    step = rng.choice([1, 16, 256])
    ends = sorted(rng.randint(0, size // step) * step for _ in range(2))
    return rng.choice([(0, size), *[(ends[0], ends[1] - ends[0])] * 4])


def draw_command(rng, spans):
    """Return (operation, span indices, other arguments)."""
    to, start = rng.randrange(len(spans)), rng.randrange(len(spans))
    offset, length = draw_range(rng, len(spans[to]))
    match rng.choice(["fill", "update", "copy", "copy", "copy", "barrier"]):
        case "fill":
            unit = rng.choice([1, 2, 3, 4, 8, 13, 16, 67])
            return "fill", [to], [rng.randbytes(unit), offset // unit * unit, length // unit * unit]
        case "update":
            return "update", [to], [rng.randbytes(length), offset]
        case "copy":
            src_offset, available = draw_range(rng, len(spans[start]))
            return "copy", [to, start], [offset, src_offset, min(length, available)]
        case _:
            return "barrier", [], []


class Model:
    @staticmethod
    def fill(dst, pattern, offset, length):
        dst[offset : offset + length] = pattern * (length // len(pattern))

    @staticmethod
    def update(dst, data, offset):
        dst[offset : offset + len(data)] = data

    @staticmethod
    def copy(dst, src, dst_offset, src_offset, length):
        Model.update(dst, bytes(src[src_offset : src_offset + length]), dst_offset)

    @staticmethod
    def barrier():
        pass


class Methods:
    fill, update, copy = hal.Buffer.fill, hal.Buffer.write, hal.Buffer.copy_from
    barrier = Model.barrier


def issue(target, commands, spans):
    for operation, indices, arguments in commands:
        getattr(target, operation)(*(spans[index] for index in indices), *arguments)


def record(device, commands, spans):
    with device.command_buffer() as cb:
        issue(cb, commands, spans)
    return cb


def by_methods(device, commands, spans, repeat):
    issue(Methods, commands * repeat, spans)


def by_queue(device, commands, spans, repeat):
    with device.queue() as queue:
        issue(queue, commands * repeat, spans)


def by_running(device, commands, spans, repeat):
    record(device, commands, spans).run(repeat=repeat)


def by_submitting(device, commands, spans, repeat):
    halves = commands[: len(commands) // 2], commands[len(commands) // 2 :]
    with device.queue() as queue:
        queue.submit(*[record(device, half, spans) for half in halves] * repeat)


def by_replaying(device, commands, spans, repeat):
    inner = record(device, commands, spans)
    with device.command_buffer() as outer:
        for _ in range(repeat):
            inner.replay(outer)
    outer.run()


class Slices:
    """Records on slices of uint8, since a typed operand takes values and must be filled exactly."""

    def __init__(self, cb):
        self.cb, self.barrier = cb, cb.barrier

    def fill(self, dst, pattern, offset, length):
        for phase, value in enumerate(pattern):
            self.cb.fill(dst[offset + phase : offset + length : len(pattern)], value)

    def update(self, dst, data, offset):
        self.cb.update(dst[offset : offset + len(data)], data)

    def copy(self, dst, src, dst_offset, src_offset, length):
        self.cb.copy(dst[dst_offset:][:length], src[src_offset:][:length])


def by_binding(device, commands, spans, repeat):
    """Every other span is a slot, so that slots alias each other and recorded operands."""
    bindings = {f"s{index}": spans[index] for index in range(0, len(spans), 2)}
    with device.command_buffer() as cb:
        operands = [span.view(np.uint8) for span in spans]
        operands[::2] = [cb.slot(name, (span.size,), np.uint8) for name, span in bindings.items()]
        issue(Slices(cb), commands, operands)
    cb.run(bindings, repeat=repeat)


@pytest.mark.parametrize(
    "execute", [by_methods, by_queue, by_running, by_submitting, by_replaying, by_binding]
)
@given(
    seed=st.integers(0, 1 << 32),
    sizes=st.lists(st.sampled_from([64, 1000, 4096, 70_001]), min_size=1, max_size=3),
    count=st.integers(1, 40),
    repeat=st.integers(1, 2),
)
def test_any_sequence_matches_the_model(
    device, make, low_share_cost, execute, seed, sizes, count, repeat
):
    rng = random.Random(seed)
    memories = [bytearray(rng.randbytes(size)) for size in sizes]
    spans, views = list(map(make, memories)), list(map(memoryview, memories))
    for _ in range(4):
        parent = rng.randrange(len(spans))
        offset, length = draw_range(rng, len(views[parent]))
        note(f"span {len(spans)} is span {parent}[{offset}:{offset + length}]")
        spans.append(spans[parent].subspan(offset, length))
        views.append(views[parent][offset : offset + length])
    commands = [draw_command(rng, views) for _ in range(count)]
    note(f"{commands}"[:4000])

    execute(device, commands, spans, repeat)
    issue(Model, commands * repeat, views)
    assert [span.read() for span in spans[: len(sizes)]] == memories
