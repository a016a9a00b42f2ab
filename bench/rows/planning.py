"""What planning costs for each command, and what new bindings cost for each run."""

import itertools
import statistics
import time

import numpy as np
from harness import Figure, Row

import hal

COUNTS = [{"count": 10**power} for power in range(3, 7)]


def scattered_copies(cb, count):
    """Random copies within one array, so that many depend on each other."""
    memory = np.zeros(1 << 24, np.uint8)
    memory[:4096] = 1
    cb.copy(memory, memory, 4096, 0, 4096)
    moves = np.random.default_rng(0).integers(
        [8192, 0, 1], [1 << 23, 1 << 23, 4096], (count - 2, 3)
    )
    for dst, src, length in moves.tolist():
        cb.copy(memory, memory, dst, src, length)
    cb.apply(np.add, memory[4096:8192], 1, out=memory[:4096])  # with a kernel, end() always plans
    return lambda: (memory[:4096] == 2).all()


def ufuncs_with_temporaries(cb, count):
    """Chains of ten, which take turns over rows of two lengths."""
    rows = [np.zeros(16 + index % 2) for index in range(100)]
    for index in range(count // 10):
        value = row = rows[index % 100]
        for _ in range(9):
            value = cb.apply(np.add, value, 1.0)
        cb.apply(np.add, value, 1.0, out=row)
    return lambda: all((row == count // 100).all() for row in rows)


def time_end(record, count):
    def once():
        cb = hal.device().command_buffer()
        cb.begin()
        is_right = record(cb, count)
        start = time.perf_counter()
        cb.end()
        elapsed = time.perf_counter() - start
        cb.run()
        assert len(cb) == count and is_right()
        return elapsed / count

    yield Figure(statistics.median(once() for _ in range(1 if count > 10**5 else 5)))


for name, record in ("scattered copies", scattered_copies), ("ufuncs", ufuncs_with_temporaries):
    Row(f"Plan {{count:,}} {name}, for each command", cases=COUNTS).side("hal")(
        lambda count, record=record: time_end(record, count)
    )


@Row(
    "Take new bindings for {slots} slots of {count:,} commands",
    cases=[
        {"slots": 2, "count": 10},
        {"slots": 2, "count": 100_000},
        {"slots": 20, "count": 100_000},
    ],
).side("hal")
def _(slots, count):
    """With `repeat=0` a run checks and prepares its bindings, and starts no command."""
    with hal.device().command_buffer() as cb:
        operands = [cb.slot(str(index), 16, np.float64) for index in range(slots)]
        for index in range(count):
            operand = operands[index % slots]
            cb.apply(np.add, operand, 1.0, out=operand)
    first, second = ({str(index): np.zeros(16) for index in range(slots)} for _ in range(2))
    sets = itertools.cycle([first, second])
    yield "cb.run(next(sets), 0)"
    cb.run(second)
    assert all((array == count // slots).all() for array in second.values())
