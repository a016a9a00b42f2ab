from typing import Self, final

from hal.vulkan.gpu import LogicalDevice

@final
class Engine:
    def __new__(cls, logical: LogicalDevice) -> Self: ...
    def set_driver_size(self, size: int) -> None: ...
