"""Buffers on the device under test, and each way of running an operation on them."""

import pytest

import hal


@pytest.fixture
def make(device):
    """Return a function that makes a buffer of a size, or with contents."""

    def make_buffer(contents, **flags):
        if isinstance(contents, int):
            return device.allocator.allocate(contents, **flags)
        buffer = device.allocator.allocate(len(contents), **flags)
        buffer.write(contents)
        return buffer

    return make_buffer


@pytest.fixture
def make_mappable(make):
    return lambda contents, **flags: make(
        contents, memory_type=hal.MemoryType.HOST_VISIBLE, **flags
    )


class Way:
    """Offers fill, copy and update with the arguments of hal.fill and hal.copy, and waits."""

    def __init__(self, name, device):
        self.name, self.device = name, device

    def __getattr__(self, operation):
        perform = getattr(type(self), self.name)
        return lambda *arguments, **keywords: perform(self, operation, *arguments, **keywords)

    def now(self, operation, *arguments, **keywords):
        getattr(hal, operation)(*arguments, **keywords)

    def method(self, operation, dst, *arguments, **keywords):
        name = {"fill": "fill", "copy": "copy_from", "update": "write"}[operation]
        getattr(dst, name)(*arguments, **keywords)

    def record(self, operation, *arguments, **keywords):
        with self.device.command_buffer() as cb:
            getattr(cb, operation)(*arguments, **keywords)
        return cb

    def recorded(self, *arguments, **keywords):
        self.record(*arguments, **keywords).run()

    def submitted(self, *arguments, **keywords):
        self.device.queue().submit(self.record(*arguments, **keywords)).wait()

    def queued(self, operation, *arguments, **keywords):
        getattr(self.device.queue(), operation)(*arguments, **keywords).wait()


@pytest.fixture(params=["now", "method", "recorded", "submitted", "queued"])
def way(request, device):
    return Way(request.param, device)


@pytest.fixture(params=["method", "recorded", "submitted", "queued"])
def updater(request, device):
    """The ways that have an update operation."""
    return Way(request.param, device)


@pytest.fixture
def way_named(device):
    return lambda name: Way(name, device)
