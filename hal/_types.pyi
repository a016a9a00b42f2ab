"""Names for the stubs' annotations. They do not exist at run time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias

import numpy as np
from typing_extensions import Buffer as SupportsBuffer

from hal.core.event import Event
from hal.core.memory import BufferView
from hal.core.semaphore import Timepoint

class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

Operand: TypeAlias = np.ndarray[Any, Any] | BufferView | SupportsBuffer | SupportsDLPack
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Index: TypeAlias = Sequence[SupportsIndex] | Operand
Grid: TypeAlias = Shape | Operand
Bindings: TypeAlias = Mapping[str, object] | Sequence[Mapping[str, object]]
Waits: TypeAlias = Event | Timepoint | Iterable[Event | Timepoint] | None
Signals: TypeAlias = Timepoint | Iterable[Timepoint] | None
