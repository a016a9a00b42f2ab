from typing import SupportsIndex

from typing_extensions import disjoint_base

from hal._types import Operand
from hal.core.buffer import Buffer
from hal.core.device import Device
from hal.core.flags import BufferUsage, MemoryAccess, MemoryType
from hal.core.statistics import AllocatorStatistics

@disjoint_base
class Allocator:
    """Makes the buffers of one device. Get it from `Device.allocator`."""
    @property
    def device(self) -> Device: ...
    @property
    def statistics(self) -> AllocatorStatistics:
        """An `AllocatorStatistics`: the bytes in use, and those kept idle for reuse."""
    def allocate(
        self,
        size: SupportsIndex,
        *,
        memory_type: MemoryType | None = None,
        usage: BufferUsage | None = None,
        access: MemoryAccess | None = None,
        alignment: SupportsIndex = 64,
        zero: bool = True,
        shared: bool = False,
    ) -> Buffer:
        """Return a buffer of `size` bytes, all zero unless `zero` is false.

        `usage` and `access` permit everything unless they are given. With `shared`, the buffer
        reaches other processes through multiprocessing without a copy.
        """
    def wrap(
        self,
        obj: Operand,
        *,
        memory_type: MemoryType | None = None,
        usage: BufferUsage | None = None,
        access: MemoryAccess | None = None,
    ) -> Buffer:
        """Return a buffer on the memory of `obj`, a contiguous array or bytes, without a copy."""
    def trim(self) -> None:
        """Give idle memory back now."""
