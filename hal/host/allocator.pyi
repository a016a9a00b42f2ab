from typing import Self, final

from hal.core.allocator import Allocator
from hal.core.device import Device
from hal.core.statistics import AllocatorStatistics

@final
class HostAllocator(Allocator):
    """Makes buffers from the process's pool of host memory. Get it from `Device.allocator`."""
    def __new__(cls, device: Device) -> Self: ...
    @property
    def statistics(self) -> AllocatorStatistics:
        """The bytes in this allocator's buffers, and those that the process's pool keeps idle."""
    def trim(self) -> None:
        """Give the pool's idle memory back to the system now."""
