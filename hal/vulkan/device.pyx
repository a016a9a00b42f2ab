"""A Vulkan device, as core sees it."""
cimport cython
from libc.stdint cimport UINT32_MAX

from hal.core.blocks cimport BlockParameters
from hal.core.checks cimport to_size
from hal.core.command cimport APPLY, BLOCKS, DISPATCH, Command, Operation, parameters_of
from hal.core.device cimport Device
from hal.core.dispatch cimport dispatch_of
from hal.core.executable cimport Kernel
from hal.core.program cimport Program
from hal.core.run cimport Pass
from hal.vulkan.dispatch cimport require_valid_dispatch
from hal.vulkan.engine cimport Engine, execute
from hal.vulkan.gpu cimport LogicalDevice
from hal.vulkan.loader cimport require_unforked
from hal.vulkan.recording cimport find_recording
from hal.vulkan.tuning cimport QUEUE_THREADS

import threading

from hal.core.errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from hal.core.executable import register_source
from hal.vulkan.allocator import VulkanAllocator
from hal.vulkan.executable import prepare
from hal.vulkan.loader import find_adapters

cdef object opening = threading.Lock()
cdef dict shared_devices = {}  # by index


@cython.final
cdef class VulkanDevice(Device):
    """A GPU, through Vulkan 1.2.

    `hal.device("vulkan")` gives the one that the process shares, and `VulkanDevice(index)` opens
    the same GPU anew, with memory of its own. Index 0 is the best one.
    """

    cdef readonly Engine _engine

    def __init__(self, index=0):
        if self._engine is not None:
            raise FailedPreconditionError("the device has already been opened")
        index = to_size(index, "index")
        adapters, advice = find_adapters()
        if not adapters:
            raise FailedPreconditionError(f"there is no Vulkan device: {advice}")
        if index >= len(adapters):
            raise OutOfRangeError(f"there is no vulkan:{index}; there are {device_names()}")
        self._engine = Engine(LogicalDevice(adapters[index]))
        self.name = f"vulkan:{index}"
        self.allocator = VulkanAllocator(self, self._engine)
        self.start(execute, &self._engine.streams, QUEUE_THREADS)

    @property
    def description(self):
        """The name of the GPU and of its driver."""
        logical = logical_device_of(self)
        return f"{logical.description} ({logical.driver})"

    @property
    def limits(self):
        """The device's VkPhysicalDeviceLimits, as a dict."""
        return logical_device_of(self).limits

    cdef int require_open(self) except -1:
        require_unforked()
        return Device.require_open(self)

    cdef int admit(self, const Command* command) except -1:
        cdef const Operation* operation = <Operation*>command.detail
        cdef Kernel kernel
        if command.kind == APPLY:
            raise InvalidArgumentError(
                f"{operation.name.decode()} runs only on the host: {self!r} takes no ufunc or "
                "elementwise function, but dispatches SPIR-V and GLSL kernels")
        if command.kind == BLOCKS:
            count = (<BlockParameters*>parameters_of(operation)).count
            if count >= UINT32_MAX:
                raise OutOfRangeError(f"there are {count} blocks; the limit is {UINT32_MAX - 1}")
        if command.kind == DISPATCH:
            require_unforked()
            kernel = <Kernel>dispatch_of(operation).kernel
            if kernel.device is not self:
                home = "the host" if kernel.entry.function != NULL else repr(kernel.device)
                raise InvalidArgumentError(f"{kernel!r} runs only on {home}, not on {self!r}")
            require_valid_dispatch(&self._engine.heap.heap, command, NULL)
        return 0

    cdef object lower(self, Program program, Pass* current):
        require_unforked()
        return None if program is None else find_recording(self._engine, program, current)

    cdef int shut_down(self) except -1:
        # The VkDevice itself lasts as long as any buffer, kernel or command buffer does.
        self.allocator.trim()
        return 0


cdef LogicalDevice logical_device_of(VulkanDevice device):
    if device._engine is None:
        device.require_open()
    return device._engine.heap.logical


def prepare_source(VulkanDevice device, source, specialization, **options):
    return prepare(device, logical_device_of(device), source, specialization, **options)


def device_names():
    """Return the names of the Vulkan devices that hal can use, the best first."""
    return [f"vulkan:{index}" for index in range(len(find_adapters()[0]))]


def open_device(index=None):
    """Return the process's shared handle on a device, opening it if need be."""
    require_unforked()
    index = index or 0
    with opening:
        if index not in shared_devices or (<VulkanDevice>shared_devices[index]).closed:
            shared_devices[index] = VulkanDevice(index)
        return shared_devices[index]


register_source(VulkanDevice, prepare_source)
