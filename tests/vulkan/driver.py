"""Stands between hal and the real driver, to count its calls and to act as other hardware would.

It swaps entries in the tables of functions that hal.vulkan.loader exports to the other modules.
"""

import contextlib
import ctypes
import re
from collections import Counter
from pathlib import Path

from hal.vulkan import VulkanDevice, loader

API = (Path(__file__).parents[2] / "hal/vulkan/api.pxd").read_text()
SCALARS = {name: getattr(ctypes, f"c_{name}") for name in ("char", "float", "size_t")} | {
    f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}")
    for sign in ("", "u")
    for bits in (8, 32, 64)
}
ARITY = {name: text.count(",") + 1 for name, text in re.findall(r"\(\*(vk\w+)\)\(([^)]*)", API)}
INSTANCE_FUNCTIONS = re.findall(r'"(vk\w+)"', API.partition("struct DeviceFunctions")[0])
OUT_OF_HOST_MEMORY, OUT_OF_DEVICE_MEMORY, DEVICE_LOST = -1, -2, -4
Finder = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)


def c_type(name):
    """Return the ctypes form of a type in api.pxd."""
    if name.endswith("*"):
        return ctypes.c_void_p
    if name in SCALARS:
        return SCALARS[name]
    if alias := re.search(rf"^ctypedef (\S+) {name}$", API, re.MULTILINE):
        return c_type(alias[1])
    body = re.search(rf"^cdef struct {name}:\n(.*?)\n\n", API, re.MULTILINE | re.DOTALL)[1]
    fields = [
        (field, c_type(kind) * int(count) if count else c_type(kind))
        for kind, field, count in re.findall(r"(\S+) (\w+)(?:\[(\d+)\])?$", body, re.MULTILINE)
    ]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def at(name, address):
    return c_type(name).from_address(address)


def exported(name):
    """Return the address of one of the loader's C variables."""
    capsule = ctypes.py_object(loader.__pyx_capi__[name])
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    found = label(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, found)


def address_of(callback):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # a device may outlive its test
    return ctypes.cast(callback, ctypes.c_void_p).value


def intercept(name, address, handler):
    """Return the address of a function that calls `handler(real, *arguments)`."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_uint64] * ARITY[name])
    real = signature(address)
    return address_of(signature(lambda *arguments: handler(real, *arguments) or 0))


@contextlib.contextmanager
def swapped(address, replace):
    slot = ctypes.c_void_p.from_address(address)
    original, slot.value = slot.value, replace(slot.value)
    try:
        yield
    finally:
        slot.value = original


def changed_instance(name, handler):
    address = exported("instance") + 8 * INSTANCE_FUNCTIONS.index(name)
    return swapped(address, lambda real: intercept(name, real, handler))


class Spy:
    """`calls` counts by name. A function in `handlers` is called in place of the driver's."""

    def __init__(self):
        self.calls, self.handlers, self.device = Counter(), {}, None

    def open(self, **limits):
        """Return a new device, which reports these limits in place of its own."""

        def report_limits(real, adapter, address):
            real(adapter, address)
            for name, value in limits.items():
                setattr(at("VkPhysicalDeviceProperties2", address).properties.limits, name, value)

        def wrap_finder(address):
            real = Finder(address)
            return address_of(Finder(lambda device, name: self.watch(name, real(device, name))))

        loader.find_adapters()  # fills the tables
        with (
            swapped(exported("find_device_function"), wrap_finder),
            changed_instance("vkGetPhysicalDeviceProperties2", report_limits),
        ):
            self.device = VulkanDevice()
        self.calls.clear()
        return self.device

    def watch(self, name, address):
        name = name.decode()

        def handle(real, *arguments):
            self.calls[name] += 1
            handler = self.handlers.get(name)
            return handler(real, *arguments) if handler else real(*arguments)

        return intercept(name, address, handle)

    def fail(self, name, result, after=0):
        """Make one call, `after` others of its kind, return an error."""
        doomed = self.calls[name] + after + 1
        self.handlers[name] = lambda real, *rest: (
            result if self.calls[name] == doomed else real(*rest)
        )

    def close(self):
        self.handlers.clear()
        if self.device is not None:
            self.device.close()
            self.device = None
