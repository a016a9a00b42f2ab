"""A valid call of every public name, and the objects that those calls use.

`few(n)` marks a count of work to do, and `later(t)` a time to wait: a huge one is valid, and slow.
"""

import contextlib
import copy
import ctypes
import os
import pickle
from functools import cached_property

import numpy as np

import hal

OPERATIONS = """
{}.fill(buffer, b"ab", 0, 8{})
{}.fill(array[::2], 1.5{})
{}.copy(buffer, other, 0, 8, 16{})
{}.copy(view, array{})
{}.copy_blocks(buffer, other, [0, 1], index, 8, 0, -1{})
{}.copy_blocks(array, spare, index, [1, 0], None, 1{})
"""
HOST_OPERATIONS = """
{}.apply(np.add, array, 1, out=spare{})
{}.apply(np.divmod, array, view, out=(spare, None){})
{}.dispatch(kernel, few(4), array, other, 2, offset=0, workgroup_size=2{})
{}.dispatch(kernel, (few(2), few(2)), view, other, 2, offset=(0, 1){})
"""
LINKS = ", wait=[event, semaphore.at(0)], signal=[semaphore.at(5)]"

ANY_DEVICE = """
hal.device("host")
hal.devices()
hal.wait_all([event, semaphore.at(0)], 0.01)
hal.wait_any([event, semaphore.at(0)], 0.01)
hal.clone(view, "F", shared=False)
hal.stack([view, spare], 0, shared=False)
device.command_buffer(hal.CommandBufferMode.ONE_SHOT, hal.CommandCategory.ALL, label="a")
device.queue(hal.QueueMode.ASYNC_ORDERED, True, label="a")
device.semaphore(1)
device.user_event()
device.load_executable(b"no code", specialization={"a": 1}, tag="a")
allocator.allocate(64, memory_type=VISIBLE, usage=hal.BufferUsage.ALL, access=ALL, alignment=64)
allocator.allocate(64, zero=False, shared=False)
allocator.trim()
buffer.asarray(np.float32, (4, -1))
buffer.view(np.float32, (4, -1))
buffer.subspan(4, 8).read()
buffer.fill(7, 0, 8)
buffer.write(b"abcd", 4)
buffer.read(0, 8)
buffer.read_into(spare, 0)
buffer.copy_from(other, 0, 8, 16)
buffer.map(ALL, 0, 8, hal.MappingMode.SCOPED)
buffer.__dlpack__(stream=None)
buffer.__reduce_ex__(5)
hal.fill(view[1:3, 0], 1)
hal.fill(view.reshape(2, 8), 1)
hal.fill(view.transpose(1, 0), 1)
mapping.asarray(np.float32, (2,))
mapping.flush(0, 4)
mapping.invalidate(0, 4)
mapping.unmap()
recording.update(buffer, b"abcd", 4)
recording.discard(buffer, 0, 8)
recording.barrier(STAGE, STAGE, [(SCOPE, SCOPE)], [(SCOPE, SCOPE, buffer, 0, 8)])
recording.signal_event(command_event, STAGE)
recording.reset_event(command_event, STAGE)
recording.wait_events([command_event], STAGE, STAGE, [(SCOPE, SCOPE)], [(SCOPE, SCOPE, buffer)])
recording.event()
recording.fill(recording.slot("a", (4, 4), np.float32)[1:], 1)
recording.end()
ready.begin()
ready.run({"x": array}, few(2))
ready.run([{"x": array}, {"x": view}], few(3))
ready.replay(recording)
ready.to_dot()
queue.submit(ready, bindings={"x": array}, repeat=few(2), wait=event, signal=semaphore.at(5))
queue.update(buffer, b"abcd", 4, wait=[event], signal=[semaphore.at(5)])
queue.call(abs, -1, wait=[event], signal=[semaphore.at(5)])
queue.marker([event], [semaphore.at(5)])
queue.barrier([event], [semaphore.at(5)])
queue.map(buffer, ALL, 0, 8, hal.MappingMode.SCOPED, wait=[event], signal=[semaphore.at(5)])
queue.unmap(mapping, wait=[event], signal=[semaphore.at(5)])
queue.synchronize(later(0.01))
queue.has_pending_work()
queue.to_dot()
queue.close()
event.wait(0.01)
event.result(0.01)
event.exception(0.01)
event.done()
event.add_done_callback(id)
gate.complete()
gate.fail(KeyError())
semaphore.signal(3)
semaphore.wait(0, 0.01)
semaphore.fail(KeyError())
hal.wait_all(semaphore.at(0), 0.01)
"""
HOST_ONLY = """
hal.empty((2, 3), np.float32, "C", shared=False)
hal.zeros((2, 3), np.float32, "C", shared=True)
hal.full((2, 3), 1.5, np.float32, "F", shared=False)
hal.stack([array, array], 0, stacked)
hal.concatenate([array, spare], 1, None, shared=False)
hal.get_include()
hal.get_num_threads()
hal.set_num_threads(3)
hal.elementwise(lambda x: x, fastmath=False, cache=False)
hal.kernel(clear, boundscheck=True, fastmath=False, cache=False)
hal.atomic_add(index, 0, 1)
hal.HostDevice(2).close()
enter(hal.trace(os.devnull))
allocator.wrap(array, memory_type=VISIBLE, usage=hal.BufferUsage.ALL, access=ALL)
device.load_executable({"nothing": NOTHING}, layout="in void x, int8 a", tag="a")
executable["nothing"]
executable[0]
"""
OBJECTS = [
    "device",
    "allocator",
    "buffer",
    "view",
    "mapping",
    "recording",
    "ready",
    "command_event",
    "queue",
    "event",
    "gate",
    "semaphore",
    "timepoint",
    "executable",
    "kernel",
]
LOOKS = "repr({0})\nrepr(copy.copy({0}))\npickle.loads(pickle.dumps({0}))\nread_all({0})\n"


def list_calls(is_host):
    operations = OPERATIONS + HOST_OPERATIONS * is_host
    ways = ("hal", ""), ("recording", ""), ("queue", LINKS)
    lines = [line.format(*way) for way in ways for line in operations.split("\n")]
    return [line for line in lines + (ANY_DEVICE + HOST_ONLY * is_host).split("\n") if line]


def read_all(value):
    for name in dir(value):
        with contextlib.suppress(hal.HalError):
            getattr(value, name, None)


def clear(i, out: hal.Out):
    out[i] = 0


def enter(manager):
    with manager:
        pass


CONSTANTS = {
    "VISIBLE": hal.MemoryType.HOST_VISIBLE,
    "ALL": hal.MemoryAccess.READ | hal.MemoryAccess.WRITE,
    "STAGE": hal.ExecutionStage.ALL,
    "SCOPE": hal.AccessScope.ALL,
    "NOTHING": ctypes.CDLL(None).pthread_getconcurrency,  # ignores its call, returns 0
    "few": lambda count: count,
    "later": lambda seconds: seconds,
    **{each.__name__: each for each in (hal, os, copy, pickle, read_all, enter, clear)},
    "np": np,
}


class World:
    """The variables of a call, each made when it is first used."""

    def __init__(self, device):
        self.device, self.allocator = device, device.allocator

    def __getitem__(self, name):
        if name not in vars(self) and not hasattr(World, name):
            raise KeyError(name)
        return getattr(self, name)

    def allocate(self):
        return self.allocator.allocate(64, memory_type=hal.MemoryType.HOST_VISIBLE)

    buffer = cached_property(allocate)
    other = cached_property(lambda self: self.allocate())
    view = cached_property(lambda self: self.allocate().view(np.float32, (4, 4)))
    array = cached_property(lambda self: np.ones((4, 4), np.float32))
    spare = cached_property(lambda self: np.ones((4, 4), np.float32))
    stacked = cached_property(lambda self: np.ones((2, 4, 4), np.float32))
    index = cached_property(lambda self: np.array([1, 0]))
    mapping = cached_property(lambda self: self.allocate().map(CONSTANTS["ALL"], 0, 8))
    recording = cached_property(lambda self: self.device.command_buffer().__enter__())
    queue = cached_property(lambda self: self.device.queue(profile=True))
    gate = cached_property(lambda self: self.device.user_event())
    semaphore = cached_property(lambda self: self.device.semaphore())
    timepoint = cached_property(lambda self: self.semaphore.at(0))
    kernel = cached_property(lambda self: self.executable[0])

    @cached_property
    def event(self):
        event = self.device.queue(profile=True).marker()
        event.wait()
        return event

    @cached_property
    def command_event(self):
        event = self.recording.event()
        self.recording.signal_event(event)
        return event

    @cached_property
    def ready(self):
        with self.device.command_buffer() as cb:
            cb.copy(self.other, cb.slot("x", (4, 4), np.float32))
        return cb

    @cached_property
    def executable(self):
        layout = "inout float32 y, in void x, int32 a"
        return hal.device().load_executable({"nothing": CONSTANTS["NOTHING"]}, layout=layout)
