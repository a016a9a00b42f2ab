from types import TracebackType
from typing import Any, Self, SupportsIndex, final

from numpy.typing import DTypeLike, NDArray

from hal._types import Shape

@final
class Mapping:
    """A range of a buffer, open to the host. Get one from `Buffer.map` or `Queue.map`.

    It has the buffer protocol, and leaving a `with` block unmaps it.
    """
    @property
    def size(self) -> int: ...
    def __len__(self) -> int: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def asarray(self, dtype: DTypeLike = ..., shape: Shape | None = None) -> NDArray[Any]:
        """Return an array on the mapped bytes. It stays valid after `unmap`."""
    def flush(self, offset: SupportsIndex = 0, length: SupportsIndex | None = None) -> None:
        """Make the host's writes to a range of the mapping visible to the device."""
    def invalidate(self, offset: SupportsIndex = 0, length: SupportsIndex | None = None) -> None:
        """Make the device's writes to a range of the mapping visible to the host."""
    def unmap(self) -> None:
        """Flush and close the mapping. Doing so again has no effect."""
