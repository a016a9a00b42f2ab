from typing import SupportsIndex

from hal.core.device import Device

class HostDevice(Device):
    """The CPU's cores.

    It shares the process's thread pool, or with `workers` has that many threads of its own.
    """
    def __init__(self, workers: SupportsIndex | None = None) -> None: ...
    @property
    def workers(self) -> int:
        """The most threads that work on one command."""

def get_num_threads() -> int:
    """Return the most threads that work on one command in the process's pool."""

def set_num_threads(count: SupportsIndex) -> None:
    """Set the most threads that work on one command in the process's pool."""

def default_device() -> HostDevice: ...
