from typing import Any, Self, SupportsIndex

from numpy.typing import DTypeLike, NDArray
from typing_extensions import CapsuleType, disjoint_base

from hal._types import Operand, Shape
from hal.core.allocator import Allocator
from hal.core.flags import BufferUsage, MappingMode, MemoryAccess, MemoryType
from hal.core.mapping import Mapping
from hal.core.memory import BufferView

@disjoint_base
class Buffer:
    """A range of a device's memory. Get one from an `Allocator`.

    Its methods first wait for queued work that conflicts with them, unless `wait` is false. It has
    the buffer protocol and DLPack where the host can see it, and it pickles by value.
    """
    @property
    def size(self) -> int: ...
    @property
    def allocator(self) -> Allocator: ...
    @property
    def memory_type(self) -> MemoryType:
        """Where the memory lives and who can see it."""
    @property
    def allowed_access(self) -> MemoryAccess:
        """What may be done to the memory."""
    @property
    def usage(self) -> BufferUsage:
        """What the buffer may take part in."""
    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def subspan(self, offset: SupportsIndex, length: SupportsIndex | None = None) -> Self:
        """Return a buffer on part of this one's bytes."""
    def fill(
        self,
        pattern: object,
        offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        *,
        wait: bool = True,
    ) -> None:
        """Repeat `pattern`: bytes, a NumPy scalar, or an int from 0 to 255."""
    def write(self, data: Operand, offset: SupportsIndex = 0, *, wait: bool = True) -> None:
        """Copy all of `data`, an array or bytes, to `offset`."""
    def copy_from(
        self,
        src: Operand,
        dst_offset: SupportsIndex = 0,
        src_offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        *,
        wait: bool = True,
    ) -> None:
        """Copy `length` bytes of `src`, by default the rest of it, into this buffer."""
    def read(
        self, offset: SupportsIndex = 0, length: SupportsIndex | None = None, *, wait: bool = True
    ) -> bytes:
        """Return a copy of `length` bytes, by default the rest."""
    def read_into(self, dst: Operand, offset: SupportsIndex = 0, *, wait: bool = True) -> None:
        """Fill all of `dst`, an array or writable bytes, from `offset`."""
    def map(
        self,
        access: MemoryAccess,
        offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        mode: MappingMode = ...,
        *,
        wait: bool = True,
    ) -> Mapping:
        """Open a range to the host. A SCOPED mapping bars runs and submissions that conflict."""
    def asarray(
        self, dtype: DTypeLike = ..., shape: Shape | None = None, *, wait: bool = True
    ) -> NDArray[Any]:
        """Return an array on the buffer's bytes, without a copy. One axis of `shape` may be -1."""
    def view(self, dtype: DTypeLike, shape: Shape | None = None) -> BufferView:
        """Return a typed, sliceable operand on the buffer, for a device of any kind."""
    def __dlpack__(self, **options: Any) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
