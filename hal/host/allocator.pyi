from typing import Self, final

from hal.core.allocator import Allocator
from hal.core.device import Device
from hal.core.statistics import AllocatorStatistics

@final
class HostAllocator(Allocator):
    def __new__(cls, device: Device) -> Self: ...
    @property
    def statistics(self) -> AllocatorStatistics: ...
    def trim(self) -> None: ...
