"""Start the peers, and show them NumPy's memory without a copy."""

from functools import cache, partial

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
def start_jax():
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # every side waits for its work
    return jax


class JaxCall:
    """`outputs = function(*outputs, *inputs)`, compiled. The outputs' memory is donated and reused.

    JAX reads the inputs where they are, but writes only memory of its own: `load` and `store` copy
    the outputs from and to NumPy's, outside the timing.
    """

    def __init__(self, function, outputs, inputs):
        self.jax, self.outputs = start_jax(), outputs
        self.inputs = [self.jax.device_put(each) for each in inputs]
        donated = range(len(outputs))
        self.compiled = self.jax.jit(function, donate_argnums=donated, keep_unused=True)
        self.load()

    def __call__(self):
        self.results = self.compiled(*self.results, *self.inputs)
        self.results[0].block_until_ready()

    def load(self):
        self.results = [self.jax.numpy.array(each, copy=True) for each in self.outputs]
        self.addresses = {each.unsafe_buffer_pointer() for each in self.results}

    def store(self):
        assert {each.unsafe_buffer_pointer() for each in self.results} == self.addresses
        for output, result in zip(self.outputs, self.results, strict=True):
            output[...] = result


def run_once(run):
    """Call what a side timed, from and into its NumPy arrays."""
    if isinstance(run, JaxCall):
        run.load()
    run()
    if isinstance(run, JaxCall):
        run.store()


def torch_compiled(function, *arrays):
    """Return a call of `function`, compiled as one graph, on tensors that share the arrays."""
    import torch

    torch.compiler.reset()  # or the cases of a row would share one limit on recompiling
    # It would otherwise share even 1,024 items among threads.
    options = {"cpp.threads": 1} if arrays[0].size < 1 << 15 else None
    compiled = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    return partial(compiled, *map(torch.from_numpy, arrays))


@cache
def start_warp():
    import warp

    warp.config.log_level = warp.LOG_WARNING
    warp.init()
    warp.set_device("cpu")
    return warp


def warp_array(array):
    return start_warp().array(array, copy=False, device="cpu")
