"""Each library's best spelling of the work in rows/vulkan.py.

`buffer` puts an array of bytes in device memory and `read` brings it back. The other methods do
what can be done in advance, and return a function that does the work and waits for it.
"""

from functools import cache, partial

import numpy as np
from harness import Unavailable
from peers import Iree

import hal

WORKGROUP = 128


def block_indices(job):
    """Return a Scatter's destinations and sources, counted in blocks."""
    return np.ascontiguousarray(np.array(job.offsets).T // job.LENGTH)


class Peer:
    def read(self, buffer):
        array = np.empty(self.size_of(buffer), np.uint8)
        self.downloader(array, buffer)()
        return array

    def buffer(self, array):
        buffer = self.allocate(array.nbytes)
        self.uploader(buffer, array)()
        return buffer

    def size_of(self, buffer):
        return buffer.size


class Hal(Peer):
    def __init__(self):
        try:
            self.device = hal.device("vulkan")
        except hal.FailedPreconditionError as error:
            raise Unavailable(str(error)) from error
        self.allocate = self.device.allocator.allocate

    def copier(self, dst, src):
        return partial(hal.copy, dst, src)

    uploader = downloader = copier

    def pinned(self, size):
        return self.allocate(size, memory_type=hal.MemoryType.HOST_VISIBLE).asarray()

    def scatterer(self, dst, src, job):
        with self.device.command_buffer() as cb:
            for dst_offset, src_offset in job.offsets:
                cb.copy(dst, src, dst_offset, src_offset, job.LENGTH)
        return cb.run

    def block_copier(self, dst, src, job):
        return partial(hal.copy_blocks, dst, src, *block_indices(job), job.LENGTH)

    def chain(self, y, x, items, steps):
        (kernel,) = self.device.load_executable(f"""#version 450
            layout(local_size_x = {WORKGROUP}) in;
            layout(binding = 0) buffer Y {{ uint y[]; }};
            layout(binding = 1) readonly buffer X {{ uint x[]; }};
            void main() {{ uint i = gl_GlobalInvocationID.x; y[i] = 3 * y[i] + x[i]; }}""")
        with self.device.command_buffer() as cb:
            for _ in range(steps):
                cb.dispatch(kernel, items, y, x)
        return cb.run


@cache
def start_wgpu():
    import wgpu

    adapters = [a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["backend_type"] == "Vulkan"]
    if not adapters:
        raise Unavailable("wgpu finds no Vulkan adapter")
    best = min(adapters, key=lambda adapter: adapter.info["adapter_type"] != "DiscreteGPU")
    return wgpu, best.request_device_sync()


class Wgpu(Peer):
    """WebGPU submits a command buffer only once, so each call encodes anew."""

    def __init__(self):
        self.api, self.device = start_wgpu()
        self.queue = self.device.queue

    def allocate(self, size):
        return self.device.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")

    def submit(self, *encoders):
        self.queue.submit([encoder.finish() for encoder in encoders])
        self.device._poll_wait()  # on_submitted_work_done_sync, without its promise and thread

    def copies(self, dst, src, offsets, length):
        encoder = self.device.create_command_encoder()
        for dst_offset, src_offset in offsets:
            encoder.copy_buffer_to_buffer(src, src_offset, dst, dst_offset, length)
        self.submit(encoder)

    def copier(self, dst, src):
        return partial(self.copies, dst, src, [(0, 0)], src.size)

    def scatterer(self, dst, src, job):
        return partial(self.copies, dst, src, job.offsets, job.LENGTH)

    def uploader(self, dst, array):
        def upload():
            self.queue.write_buffer(dst, 0, array)
            self.submit()

        return upload

    def downloader(self, array, src):
        staging = self.device.create_buffer(size=src.size, usage="MAP_READ|COPY_DST")
        copy = self.copier(staging, src)

        def download():
            copy()
            staging.map_sync("READ")
            array[...] = staging.read_mapped(copy=False)
            staging.unmap()

        return download

    def chain(self, y, x, items, steps):
        device = self.device
        module = device.create_shader_module(
            code=f"""
            @group(0) @binding(0) var<storage, read_write> y: array<u32>;
            @group(0) @binding(1) var<storage, read> x: array<u32>;
            @compute @workgroup_size({WORKGROUP})
            fn main(@builtin(global_invocation_id) i: vec3u) {{ y[i.x] = 3 * y[i.x] + x[i.x]; }}"""
        )
        pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
        entries = [{"binding": k, "resource": {"buffer": each}} for k, each in enumerate((y, x))]
        group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

        def run():
            encoder = device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, group)
            for _ in range(steps):
                compute.dispatch_workgroups(items // WORKGROUP)
            compute.end()
            self.submit(encoder)

        return run


class IreeVulkan(Iree, Peer):
    """Its Python command buffers run only once, so each call records anew."""

    def __init__(self):
        try:
            super().__init__("vulkan")
        except (RuntimeError, ValueError) as error:
            raise Unavailable(f"IREE finds no Vulkan device: {error}") from error

    def size_of(self, buffer):
        return buffer.byte_length()

    def allocate(self, size):
        kind, usage = self.api.MemoryType.DEVICE_LOCAL, self.api.BufferUsage.DEFAULT
        return self.device.allocator.allocate_buffer(kind, usage, size)

    def staging(self, size):
        kinds, usages = self.api.MemoryType, self.api.BufferUsage
        kind = int(kinds.HOST_LOCAL) | int(kinds.HOST_CACHED) | int(kinds.DEVICE_VISIBLE)
        buffer = self.device.allocator.allocate_buffer(kind, usages.DEFAULT | usages.MAPPING, size)
        return buffer, buffer.map().asarray([size], np.dtype(np.uint8))

    def copier(self, dst, src):
        def copy():
            self.step += 1
            self.device.queue_copy(src, dst, (), [(self.semaphore, self.step)])
            self.semaphore.wait(self.step)

        return copy

    def copies(self, dst, src, offsets, length):
        commands = self.record()
        for dst_offset, src_offset in offsets:
            commands.copy(src, dst, src_offset, dst_offset, length)
        commands.end()
        self.execute(commands)

    def scatterer(self, dst, src, job):
        return partial(self.copies, dst, src, job.offsets, job.LENGTH)

    def uploader(self, dst, array):
        staging, mapped = self.staging(array.nbytes)
        copy = self.copier(dst, staging)
        return lambda: (np.copyto(mapped, array), copy())

    def downloader(self, array, src):
        staging, mapped = self.staging(array.nbytes)
        copy = self.copier(staging, src)
        return lambda: (copy(), np.copyto(array, mapped))


class IreeRecorded(IreeVulkan):
    """Copies by way of a command buffer, which IREE may give to another of the GPU's engines."""

    def copier(self, dst, src):
        return partial(self.copies, dst, src, [(0, 0)], src.byte_length())


class Cupy(Peer):
    """CUDA rather than Vulkan. What hal replays, it launches as a graph."""

    def __init__(self):
        import cupy

        if not cupy.cuda.is_available():
            raise Unavailable("CuPy finds no CUDA device")
        self.api, self.stream = cupy, cupy.cuda.Stream(non_blocking=True)
        self.stream.use()

    def allocate(self, size):
        return self.api.empty(size, np.uint8)

    def pinned(self, size):
        import cupyx

        return cupyx.empty_pinned(size, np.uint8)

    def waiting(self, work):
        synchronize = self.stream.synchronize
        return lambda: (work(), synchronize())

    def graph(self, work):
        self.stream.begin_capture()
        work()
        return self.waiting(partial(self.stream.end_capture().launch, self.stream))

    def copier(self, dst, src):
        return self.waiting(partial(dst.data.copy_from_async, src.data, src.nbytes, self.stream))

    def uploader(self, dst, array):
        return self.waiting(partial(dst.set, array))

    def downloader(self, array, src):
        return partial(src.get, out=array)

    def scatterer(self, dst, src, job):
        copies = [(to.data.copy_from_async, source.data) for to, source in job.views(dst, src)]
        return self.graph(lambda: [copy(data, job.LENGTH, self.stream) for copy, data in copies])

    def block_copier(self, dst, src, job):
        to, source = self.api.asarray(block_indices(job))
        dst, src = dst.reshape(-1, job.LENGTH), src.reshape(-1, job.LENGTH)
        return self.waiting(lambda: dst.__setitem__(to, src[source]))

    def kernel_copier(self, dst, src, job):
        kernel = self.api.RawKernel(
            """extern "C" __global__
            void move_blocks(uint4* dst, const uint4* src, const long* to, const long* at) {
                unsigned block = blockIdx.x, width = blockDim.x;
                dst[to[block] * width + threadIdx.x] = src[at[block] * width + threadIdx.x];
            }""",
            "move_blocks",
        )
        to, at = self.api.asarray(block_indices(job))
        return self.waiting(partial(kernel, (job.COUNT,), (job.LENGTH // 16,), (dst, src, to, at)))

    def chain(self, y, x, items, steps):
        kernel = self.api.RawKernel(
            """extern "C" __global__ void step(unsigned* y, const unsigned* x) {
                unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
                y[i] = 3 * y[i] + x[i];
            }""",
            "step",
        )
        kernel.compile()
        launch = partial(kernel, (items // WORKGROUP,), (WORKGROUP,), (y, x))
        return self.graph(lambda: [launch() for _ in range(steps)])
