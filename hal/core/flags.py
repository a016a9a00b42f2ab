"""The flags and enumerations of the API. bits.pxd repeats the values that native code tests."""

from enum import Enum, IntFlag


class MemoryType(IntFlag):
    """Where memory lives and who can see it."""

    HOST_VISIBLE = 1
    HOST_COHERENT = 2
    HOST_CACHED = 4
    HOST_LOCAL = 8
    DEVICE_VISIBLE = 16
    DEVICE_LOCAL = 32


class MemoryAccess(IntFlag):
    """What may be done to memory. DISCARD gives up the old contents of a mapped range."""

    READ = 1
    WRITE = 2
    DISCARD = 4
    DISCARD_WRITE = 6
    ALL = 7


class BufferUsage(IntFlag):
    """What a buffer may take part in. CONSTANT lets kernels read it; DISPATCH, write it too."""

    CONSTANT = 1
    TRANSFER = 2
    MAPPING = 4
    DISPATCH = 8
    ALL = 15


class MappingMode(Enum):
    """Whether work that conflicts with a mapping is refused (SCOPED) or allowed (PERSISTENT)."""

    SCOPED = 0
    PERSISTENT = 1


class CommandBufferMode(Enum):
    """Whether a recording may run many times or once."""

    REUSABLE = 0
    ONE_SHOT = 1


class CommandCategory(IntFlag):
    """The kinds of command that a command buffer accepts."""

    TRANSFER = 1
    DISPATCH = 2
    ALL = 3


class ExecutionStage(IntFlag):
    """The stages that a barrier or command event orders."""

    COMMAND_ISSUE = 1
    COMMAND_PROCESS = 2
    DISPATCH = 4
    TRANSFER = 8
    COMMAND_RETIRE = 16
    HOST = 32
    ALL = 63


class AccessScope(IntFlag):
    """The memory accesses that a barrier orders."""

    INDIRECT_COMMAND_READ = 1
    CONSTANT_READ = 2
    DISPATCH_READ = 4
    DISPATCH_WRITE = 8
    TRANSFER_READ = 16
    TRANSFER_WRITE = 32
    HOST_READ = 64
    HOST_WRITE = 128
    MEMORY_READ = 256
    MEMORY_WRITE = 512
    ALL = 1023


class QueueMode(Enum):
    """How a queue orders its submissions."""

    SYNC = 0
    IN_ORDER = 1
    ASYNC_ORDERED = 2
    ASYNC = 3


class EventStatus(Enum):
    """How far a submission has come: QUEUED waits for other work, SUBMITTED for a thread."""

    QUEUED = 0
    SUBMITTED = 1
    RUNNING = 2
    COMPLETE = 3
    FAILED = 4
