import ctypes
from collections.abc import Mapping
from typing import Any

from hal.core.executable import Kernel
from hal.core.layout import Parameter

QUERY: str

def load_kernels(
    library: ctypes.CDLL,
    layouts: Mapping[str | None, tuple[Parameter, ...]],
    specialization: Mapping[Any, Any],
) -> list[Kernel]: ...
