"""Random graphs of work on many queues, from several threads, against a serial model."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

CELL, CELLS, STEPS = 4, 12, 60


@dataclass
class Step:
    queue: int
    kind: str
    dst: int
    src: int
    value: int
    waits: set = field(default_factory=set)  # earlier steps, by event or by semaphore
    needs: set = field(default_factory=set)  # all that must end first, by any rule

    def conflicts_with(self, other):
        return bool(self.writes & (other.writes | other.reads) or self.reads & other.writes)

    @property
    def writes(self):
        return {self.dst} if self.kind in ("fill", "copy", "call", "submit") else set()

    @property
    def reads(self):
        return {self.src} if self.kind in ("copy", "submit") else set()


def implied_by_mode(steps, step, mode):
    """Return the earlier steps that the queue alone puts before `step`."""
    own = [index for index, other in enumerate(steps) if other.queue == step.queue]
    barriers = ("barrier", "call") if mode == "ASYNC_ORDERED" else ("barrier",)
    if mode == "IN_ORDER" or step.kind in barriers or step.kind == "marker":
        return set(own)
    return {
        index
        for index in own
        if steps[index].kind in barriers
        or (mode == "ASYNC_ORDERED" and step.conflicts_with(steps[index]))
    }


def plan(rng, modes, failure_rate):
    """Return steps that wait for just enough to have one right result."""
    steps = []
    for _ in range(STEPS):
        kind = rng.choice(["fill", "copy", "copy", "submit", "call", "marker", "barrier"])
        kind = "failure" if rng.random() < failure_rate else kind
        step = Step(rng.randrange(len(modes)), kind, *rng.sample(range(CELLS), 2), len(steps) + 1)
        for index in implied_by_mode(steps, step, modes[step.queue]):
            step.needs |= {index, *steps[index].needs}
        for index in reversed(range(len(steps)) if kind not in ("marker", "barrier") else []):
            if rng.random() < 0.02 or (
                index not in step.needs and step.conflicts_with(steps[index])
            ):
                step.waits.add(index)
                step.needs |= {index, *steps[index].needs}
        steps.append(step)
    return steps


def submit(device, queue, step, memory, queue_failure, **links):
    dst, src = (memory.subspan(cell * CELL, CELL) for cell in (step.dst, step.src))
    match step.kind:
        case "fill":
            return queue.fill(dst, step.value, **links)
        case "copy":
            return queue.copy(dst, src, **links)
        case "submit":
            with device.command_buffer() as cb:
                cb.fill(dst, 0)
                cb.copy(dst, src)
            return queue.submit(cb, **links)
        case "call":
            return queue.call(dst.fill, step.value, **links)
        case "failure":
            return queue_failure(queue, **links)
    return getattr(queue, step.kind)(**links)


def run_graph(seed, device, open_queue, make, queue_failure):
    rng = random.Random(seed)
    modes = rng.choices(["IN_ORDER", "ASYNC_ORDERED", "ASYNC"], k=rng.randint(1, 4))
    steps = plan(rng, modes, rng.choice([0, 0.03]))
    queues, memory = [open_queue(mode) for mode in modes], make(CELL * CELLS)
    by_semaphore = [rng.random() < 0.4 for _ in steps]
    semaphores = [device.semaphore() for _ in steps]
    events = {}

    def feed(own):
        for index, step in enumerate(steps):
            if step.queue == own:
                # Another thread may not have submitted it yet: that is a wait before its signal.
                wait = [
                    semaphores[each].at(1) if by_semaphore[each] else events[each]
                    for each in step.waits
                ]
                signal = [semaphores[index].at(1)] if by_semaphore[index] else []
                links = {"wait": wait, "signal": signal}
                events[index] = submit(device, queues[own], step, memory, queue_failure, **links)

    for step in steps:
        for each in step.waits:
            by_semaphore[each] |= steps[each].queue != step.queue
    with ThreadPoolExecutor(len(queues)) as threads:
        list(threads.map(feed, range(len(queues))))
    failed = {index for index, event in events.items() if event.exception(60) is not None}

    cells = [{0}] * CELLS  # the values that each may have
    for index, step in enumerate(steps):
        must_fail = step.kind == "failure" or step.needs & failed
        # An ordered queue also fails unrelated later work that had not started.
        may_fail = modes[step.queue] != "ASYNC" and any(
            steps[each].queue == step.queue for each in failed if each < index
        )
        if must_fail or not may_fail:
            assert (index in failed) == bool(must_fail), (seed, step, events[index].exception())
        written = cells[step.src] if step.reads else {step.value}
        if step.writes and index not in failed:
            cells[step.dst] = written
        elif step.writes and not must_fail and modes[step.queue] == "ASYNC_ORDERED":
            cells[step.dst] = cells[step.dst] | written  # it may have run, and failed to signal
    for cell, values in enumerate(cells):
        assert memory.read(cell * CELL, CELL) in {bytes([each] * CELL) for each in values}, seed


@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_any_graph_gives_the_serial_result(device, open_queue, make, queue_failure, first_seed):
    for seed in range(first_seed, first_seed + 20):
        run_graph(seed, device, open_queue, make, queue_failure)
