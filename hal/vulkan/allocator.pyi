from typing import Self, final

from hal.core.allocator import Allocator
from hal.core.buffer import Buffer
from hal.core.device import Device
from hal.core.statistics import AllocatorStatistics
from hal.vulkan.engine import Engine

@final
class Account:
    def __new__(cls, engine: Engine) -> Self: ...

@final
class VulkanBuffer(Buffer): ...

@final
class VulkanAllocator(Allocator):
    def __new__(cls, device: Device, engine: Engine) -> Self: ...
    @property
    def statistics(self) -> AllocatorStatistics: ...
    @property
    def reserved_bytes(self) -> int: ...
    def trim(self) -> None: ...
