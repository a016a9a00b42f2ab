"""Make each call of calls.py with bad arguments, in a process that may crash.

python abuse.py DEVICE {values,closed,threads,capped}
"""

import ast
import faulthandler
import functools
import gc
import itertools
import logging
import mmap
import os
import random
import resource
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from calls import CONSTANTS, LOOKS, OBJECTS, World, list_calls

import hal

# ValueError and OverflowError are NumPy's, for a value that does not fit a dtype.
CLEAR = hal.HalError, TypeError, TimeoutError, ValueError, OverflowError, BufferError
CLEAR_FOR = {
    "trace": OSError,
    "load_executable": OSError,
    "atomic_add": LookupError,
    "executable[": LookupError,
    "__dlpack__": RuntimeError,
}


class Unwilling:
    """Fails at whatever it is asked."""

    def refuse(self, *arguments, **keywords):
        raise TypeError("unwilling")

    __index__ = __iter__ = __len__ = __bool__ = __float__ = refuse
    __dlpack__ = __dlpack_device__ = __array__ = refuse


def closed_mmap():
    with mmap.mmap(-1, 64) as memory:
        return memory


def failed_event():
    event = hal.device().user_event()
    event.fail(KeyError("failed"))
    return event


HUGE = [2**62, 2**63 - 1, np.uint64(2**63 - 1), 1e300, float("inf")]
BAD = [
    *HUGE,
    *(None, True, 0, -1, -(2**63), 2**63, 2**64, 10**5000, np.int8(-1), 0.5, float("nan"), 1j),
    *("", "\ud800\0", b"", bytearray(3), ..., slice(None, None, -1), object(), Unwilling(), int),
    *((), [], {}, [None], [[0], [1, 2]], (-1, -1), (2**62, 2**62, 2**62, 0), (1,) * 100, {1: 2}),
    *(np.empty(0), np.array(3), np.array([None, 1]), np.ma.ones((4, 4), "f"), np.dtype("V0")),
    *(np.broadcast_to(np.float32(1), (4, 4)), np.ones((1,) * 64), np.ones((4, 4), ">f4").T),
    *(np.array([2**62, -5]), closed_mmap(), failed_event(), np.matmul),
]


class Replace(ast.NodeTransformer):
    def __init__(self, position):
        self.left = position
        self.is_slow_if_huge = False

    def visit(self, node):
        if getattr(node, "is_argument", False):
            self.left -= 1
            if self.left == -1:
                self.is_slow_if_huge = any(mark in ast.unparse(node) for mark in ("few", "later"))
                return ast.copy_location(ast.Name("bad", ast.Load()), node)
        return self.generic_visit(node)


def parse(call):
    """Mark each argument of a call into hal, and each item of one."""
    tree = ast.parse(call, mode="eval")
    for node in ast.walk(tree):
        parts = getattr(node, "elts", None) or getattr(node, "values", [])
        if isinstance(node, ast.Subscript) and not ast.unparse(node).startswith("array"):
            parts = [node.slice]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            parts = [*node.args, *(keyword.value for keyword in node.keywords)]
        for part in parts:
            part.is_argument = True
    return tree


def spoiled(call):
    """Yield the call with each argument in turn named `bad`, and the values to give it."""
    for position in itertools.count():
        replace = Replace(position)
        tree = replace.visit(parse(call))
        if replace.left >= 0:
            return
        values = BAD[len(HUGE) :] if replace.is_slow_if_huge else BAD
        yield ast.unparse(tree), values + [Named(name) for name in OBJECTS if name != "gate"]


class Named(str):
    """Stands for one of hal's own objects, as the wrong argument."""


@functools.cache
def compiled(call):
    return compile(call, call, "eval")


def attempt(call, world, bad=None):
    try:
        bad = world[bad] if isinstance(bad, Named) else bad
        result = eval(compiled(call), CONSTANTS | {"bad": bad}, world)
        if isinstance(result, hal.Event) and call.startswith("queue"):
            result.exception(0.05)
    except Exception as error:  # noqa: BLE001
        clear = CLEAR, *(kind for name, kind in CLEAR_FOR.items() if name in call)
        if not isinstance(error, clear) or not str(error):
            unclear.append(f"{call}, with a bad {type(bad).__name__}: {error!r}")


def finish(world):
    """Run what a bad call may have recorded, and cancel what it may have gated for ever."""
    if "queue" in vars(world):
        world.queue.close()
    if "recording" in vars(world):
        attempt("recording.end() or recording.run()", world)


def try_values():
    for call in calls:
        for text, values in spoiled(call):
            for bad in values if device.name == "host" else random.sample(values, 4):
                world = World(device)
                attempt(text, world, bad)
                finish(world)


def full_world(device):
    world = World(device)
    for name in (*OBJECTS, "other"):
        world[name]
    return world


def try_closed():
    """Use objects that are closed, and objects that no factory has made."""
    for call in calls + [look for name in OBJECTS for look in LOOKS.format(name).split()]:
        for closing in "queue.close()", "mapping.unmap()", "recording.end()":
            world = World(device)
            eval(closing, {}, world)
            attempt(call, world)
        attempt(call, closed_world)
        for name in OBJECTS:
            for making in "kind()", "kind.__new__(kind)":
                world = World(device)
                try:
                    setattr(world, name, eval(making, {"kind": type(closed_world[name])}))
                except TypeError:
                    continue
                if name != "device":
                    attempt(call, world)
                    finish(world)


def try_threads():
    """Share a few worlds among threads, which make good and bad calls in any order."""
    choices = [each for call in calls for each in spoiled(call)]
    sys.setswitchinterval(1e-5)

    def work(seed):
        rng = random.Random(seed)
        for _ in range(2000 if device.name == "host" else 150):
            if rng.random() < 0.02:
                worlds.append(full_world(device))
            attempt(rng.choice(calls), rng.choice(worlds[-2:]))
            text, values = rng.choice(choices)
            attempt(text, rng.choice(worlds[-2:]), rng.choice(values))

    worlds = [full_world(device), full_world(device)]
    with ThreadPoolExecutor(4) as threads:
        working = [threads.submit(work, seed) for seed in range(4)]
        # A call waits for gated work while another thread could open the gate, so this one does.
        while wait(working, timeout=0.1).not_done:
            for world in worlds:
                attempt("semaphore.fail(KeyError())", world)
                attempt("gate.complete()", world)
        for each in working:
            each.result()
    for world in worlds:
        finish(world)


def try_capped():
    """Make each call with no address space to spare, and then without malloc's leftovers too."""
    for call in calls:
        world, code = full_world(device), compiled(call)
        world.array = world.spare = np.ones((1024, 1024), np.float32)
        for variables in world, full_world(device):
            hoard = [None] * 100_000
            resource.setrlimit(resource.RLIMIT_AS, (0, -1))
            try:
                for count in range(len(hoard)):
                    hoard[count] = bytearray(600 if count % 2 else 20_000)
            except MemoryError:
                pass
            try:
                eval(code, CONSTANTS, variables)
            except (MemoryError, OSError, *CLEAR):
                pass
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            del hoard
            finish(variables)


def holdings():
    gc.collect()
    device.allocator.trim()
    return {
        "bytes": device.allocator.statistics.live_bytes,
        "descriptors": len(os.listdir("/proc/self/fd")),
        "references": [sys.getrefcount(each) for each in BAD if isinstance(each, np.ndarray)],
    }


def try_good():
    hal.empty(1, shared=True)  # the first one opens two descriptors for the life of the process
    for call in calls:
        world = World(device)
        eval(compiled(call), CONSTANTS, world) if "no code" not in call else None
        finish(world)


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later(110, exit=True)
    logging.disable()  # failures that nobody collects
    warnings.simplefilter("ignore")
    random.seed(0)
    device, unclear = hal.device(sys.argv[1]), []
    calls = list_calls(device.name == "host")
    with type(device)() as own:
        closed_world = full_world(own)
    try_good()
    before = holdings()
    globals()[f"try_{sys.argv[2]}"]()
    assert not unclear, "\n".join(dict.fromkeys(unclear))
    deadline = time.monotonic() + 20
    while any(np.any(np.greater(now, before[name])) for name, now in holdings().items()):
        assert time.monotonic() < deadline, (before, holdings(), threading.enumerate())
        time.sleep(0.02)
    try_good()
