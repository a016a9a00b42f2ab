from typing import final

from hal.core.buffer import Buffer

@final
class HostBuffer(Buffer):
    """A buffer in host memory. Get one from `hal.device().allocator`."""
    def __sizeof__(self) -> int: ...
