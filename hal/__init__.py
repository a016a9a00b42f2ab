"""Buffers, command buffers and queues for NumPy, on every CPU core and on Vulkan."""

import sys as _sys

from hal import _compiled  # noqa: F401
from hal.arrays import clone, empty, full, zeros
from hal.compute import apply
from hal.core.allocator import Allocator
from hal.core.buffer import Buffer
from hal.core.command_buffer import CommandBuffer, CommandEvent
from hal.core.device import Device
from hal.core.errors import (
    ExecutionError,
    FailedPreconditionError,
    HalError,
    InvalidArgumentError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
)
from hal.core.event import Event, UserEvent
from hal.core.executable import Executable, Kernel
from hal.core.flags import (
    AccessScope,
    BufferUsage,
    CommandBufferMode,
    CommandCategory,
    EventStatus,
    ExecutionStage,
    MappingMode,
    MemoryAccess,
    MemoryType,
    QueueMode,
)
from hal.core.layout import In, InOut, Out
from hal.core.mapping import Mapping
from hal.core.memory import BufferView
from hal.core.queue import Queue
from hal.core.semaphore import Semaphore, Timepoint
from hal.core.statistics import AllocatorStatistics, Profile
from hal.core.wait_lists import wait_all, wait_any
from hal.discovery import device, devices
from hal.host import thread_limits as _thread_limits  # noqa: F401
from hal.host.allocator import HostAllocator
from hal.host.buffer import HostBuffer
from hal.host.device import HostDevice, get_num_threads, set_num_threads
from hal.immediate import copy, copy_blocks, dispatch, fill
from hal.joins import concatenate, stack
from hal.kernels import get_include
from hal.kernels.functions import atomic_add, elementwise, kernel
from hal.tracing import trace

__version__ = "0.1.0"

__all__ = [
    "AccessScope",
    "Allocator",
    "AllocatorStatistics",
    "Buffer",
    "BufferUsage",
    "BufferView",
    "CommandBuffer",
    "CommandBufferMode",
    "CommandCategory",
    "CommandEvent",
    "Device",
    "Event",
    "EventStatus",
    "Executable",
    "ExecutionError",
    "ExecutionStage",
    "FailedPreconditionError",
    "HalError",
    "HostAllocator",
    "HostBuffer",
    "HostDevice",
    "In",
    "InOut",
    "InvalidArgumentError",
    "Kernel",
    "Mapping",
    "MappingMode",
    "MemoryAccess",
    "MemoryType",
    "Out",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Profile",
    "Queue",
    "QueueMode",
    "ResourceExhaustedError",
    "Semaphore",
    "Timepoint",
    "UserEvent",
    "apply",
    "atomic_add",
    "clone",
    "concatenate",
    "copy",
    "copy_blocks",
    "device",
    "devices",
    "dispatch",
    "elementwise",
    "empty",
    "fill",
    "full",
    "get_include",
    "get_num_threads",
    "kernel",
    "set_num_threads",
    "stack",
    "trace",
    "wait_all",
    "wait_any",
    "zeros",
]

# Modules register hooks and back ends as they load, and -X lazy_imports=all loads one only on use.
for _name in "_compiled", "_thread_limits", *__all__:
    getattr(_sys.modules[__name__], _name)
