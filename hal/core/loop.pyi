from collections.abc import Callable, Iterable
from typing import Any, Self, final

import numpy as np
from numpy.typing import DTypeLike

from hal.core.watch import Watch

@final
class Loop:
    def __new__(
        cls,
        name: str,
        function_address: int,
        state_address: int,
        input_dtypes: Iterable[DTypeLike],
        output_dtypes: Iterable[DTypeLike],
        owner: object,
        *,
        is_ufunc: bool = False,
        follows_errstate: bool = False,
        bounded: bool = False,
        watch: Watch | None = None,
    ) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def input_dtypes(self) -> tuple[np.dtype[Any], ...]: ...
    @property
    def output_dtypes(self) -> tuple[np.dtype[Any], ...]: ...
    @property
    def follows_errstate(self) -> bool: ...

def register_resolver(
    kind: type, resolver: Callable[[Any, tuple[np.dtype[Any] | type, ...]], Loop]
) -> None: ...
