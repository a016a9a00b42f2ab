"""Names for the stubs' annotations. They do not exist at run time."""

from collections.abc import Buffer as SupportsBuffer
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, SupportsIndex

import numpy as np

from hal.core.event import Event
from hal.core.memory import BufferView
from hal.core.semaphore import Timepoint

class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

type Operand = np.ndarray[Any, Any] | BufferView | SupportsBuffer | SupportsDLPack
type Shape = SupportsIndex | Sequence[SupportsIndex]
type Index = Sequence[SupportsIndex] | Operand
type Grid = Shape | Operand
type Bindings = Mapping[str, object] | Sequence[Mapping[str, object]]
type Waits = Event | Timepoint | Iterable[Event | Timepoint] | None
type Signals = Timepoint | Iterable[Timepoint] | None
