"""Start the peers, and show them NumPy's memory without a copy."""

from functools import cache

from harness import Unavailable


class Iree:
    """A device of IREE's runtime: "local-sync" runs inside the call, "local-task" on threads."""

    def __init__(self, driver):
        import iree.runtime

        self.api = iree.runtime
        self.device = self.api.get_device(driver)
        self.semaphore = self.device.create_semaphore(0)
        self.step = 0

    def wrap(self, array):
        memory_type = self.api.MemoryType.HOST_LOCAL | self.api.MemoryType.DEVICE_VISIBLE
        usage = self.api.BufferUsage.DEFAULT | self.api.BufferUsage.MAPPING
        return self.device.allocator.import_host_allocation(array, memory_type, usage)

    def record(self):
        return self.api.HalCommandBuffer(self.device)

    def execute(self, commands):
        self.step += 1
        self.device.queue_execute(commands, (), [(self.semaphore, self.step)])
        self.semaphore.wait(self.step)


class Pocl:
    """An in-order OpenCL queue on PoCL's CPU device."""

    def __init__(self):
        import pyopencl

        self.api = pyopencl
        try:
            platforms = [p for p in pyopencl.get_platforms() if p.name.startswith("Portable")]
        except pyopencl.Error:
            platforms = []
        if not platforms:
            raise Unavailable("OpenCL finds no PoCL; set OCL_ICD_VENDORS to its vendors folder")
        self.context = pyopencl.Context(platforms[0].get_devices(pyopencl.device_type.CPU)[:1])
        self.queue = pyopencl.CommandQueue(self.context)
        # What enqueue_copy calls for two buffers, without its dispatch in Python.
        self.copy = pyopencl._cl._enqueue_copy_buffer

    def wrap(self, array):
        return self.api.Buffer(self.context, self.api.mem_flags.USE_HOST_PTR, hostbuf=array)


@cache
def start_warp():
    import warp

    warp.config.log_level = warp.LOG_WARNING
    warp.init()
    warp.set_device("cpu")
    return warp


def warp_array(array):
    return start_warp().array(array, copy=False, device="cpu")
