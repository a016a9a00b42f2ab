from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Never, SupportsIndex, final

import numpy as np
from typing_extensions import disjoint_base

from hal.core.device import Device
from hal.core.layout import Parameter
from hal.core.watch import Watch

@disjoint_base
class Kernel:
    """An entry point, to pass to `dispatch`. It comes from an Executable or from `@hal.kernel`."""
    def __init__(
        self,
        name: str,
        layout: str | Iterable[Any],
        *,
        device: Device | None = None,
        function: int = 0,
        native: int = 0,
        workgroup_size: int | Sequence[int] | None = None,
        owner: object = None,
        bounded: bool = False,
        generic: bool = False,
        watch: Watch | None = None,
    ) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def layout(self) -> tuple[Parameter, ...]: ...
    @property
    def device(self) -> Device | None: ...
    @property
    def owner(self) -> Any: ...
    @property
    def executable(self) -> Executable | None: ...
    @property
    def workgroup_size(self) -> tuple[int, int, int] | None:
        """The size that a dispatch uses when it gives none, or None."""

@final
class Executable:
    """Entry points that were loaded together: `executable["name"]` or `executable[ordinal]`."""
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    @property
    def names(self) -> tuple[str, ...]:
        """The names of the entry points, by ordinal."""
    @property
    def tag(self) -> str | None: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Kernel]: ...
    def __contains__(self, name: object, /) -> bool: ...
    def __getitem__(self, key: str | SupportsIndex, /) -> Kernel: ...

def spell(parameter: Parameter) -> str: ...
def register_source(
    device_class: type, prepare: Callable[..., tuple[Hashable, Callable[[], Iterable[Kernel]]]]
) -> None: ...
def load_executable(
    device: Any,
    source: object,
    *,
    specialization: Mapping[Any, Any] | None = None,
    tag: str | None = None,
    **options: Any,
) -> Executable: ...
def pack_constant(dtype: np.dtype[Any], value: object, name: str) -> bytes: ...
