"""Finding devices by name."""

from importlib import import_module

from hal.core.device import Device
from hal.core.errors import InvalidArgumentError
from hal.host.device import default_device


def device(name: str = "host") -> Device:
    """Return the device called `name`: "host", "vulkan" for the best GPU, or "vulkan:1"."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if name == "host":
        return default_device()
    kind, colon, index = name.partition(":")
    if kind != "vulkan" or (colon and not index.isdecimal()):
        raise InvalidArgumentError(f'name is {name!r}, but must be "host", "vulkan" or "vulkan:N"')
    opened: Device = import_module("hal.vulkan").open_device(int(index) if colon else None)
    return opened


def devices() -> list[str]:
    """Return the names of the devices on this machine."""
    return ["host", *import_module("hal.vulkan").device_names()]
