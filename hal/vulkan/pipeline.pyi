from collections.abc import Mapping, Sequence
from typing import Self, final

from hal.vulkan.gpu import LogicalDevice

@final
class PipelineCache:
    def __new__(cls, logical: LogicalDevice, data: bytes) -> Self: ...
    def read(self) -> bytes: ...

@final
class PipelineOwner:
    def __new__(
        cls,
        cache: PipelineCache,
        code: bytes,
        name: str,
        *,
        push_size: int,
        descriptors: Sequence[tuple[int, int, bool, int, int]] = (),
        specialization: Mapping[int, bytes] | None = None,
        optimize: bool = True,
        takes_offset: bool = False,
    ) -> Self: ...
    @property
    def address(self) -> int: ...
