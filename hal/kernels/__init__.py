"""Where host kernels come from. Each source registers itself with core."""

import os
from collections.abc import Callable, Hashable
from typing import Any

from hal.core.executable import Kernel, register_source
from hal.host.device import HostDevice


def get_include() -> str:
    """Return the folder of hal_kernel.h, for a C compiler's -I."""
    from importlib.resources import files

    return os.path.dirname(str(files("hal") / "include" / "hal_kernel.h"))


def _prepare(
    device: HostDevice, source: object, specialization: dict[Any, Any], **options: Any
) -> tuple[Hashable, Callable[[], list[Kernel]]]:
    from hal.kernels.native import prepare  # its imports would slow `import hal`

    return prepare(source, specialization, **options)


register_source(HostDevice, _prepare)
