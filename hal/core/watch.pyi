from collections.abc import Iterable
from typing import Any, Self, final

import numpy as np

ABSENT: object

def bytes_of(array: np.ndarray[Any, Any], order: str) -> bytes: ...

@final
class Watch:
    def __new__(cls, readings: Iterable[tuple[Any, Any, Any]]) -> Self: ...
    @property
    def readings(self) -> tuple[tuple[Any, Any, Any], ...]: ...
    def is_current(self) -> bool: ...
