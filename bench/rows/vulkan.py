"""A GPU through Vulkan, beside wgpu, IREE's Vulkan driver and CuPy. Every side waits for it."""

import numpy as np
from gpu_peers import Cupy, Hal, IreeRecorded, IreeVulkan, Wgpu
from harness import KiB, MiB, Row, Size
from operands import Scatter, blank, noise

import hal

LARGE = 256 * MiB
STEPS, ITEMS = 100, 1024
SMALLER = [{"size": Size(size)} for size in (4 * KiB, MiB, 16 * MiB)]


def moved(size):
    return size


one = Row("One 256 B copy, submit and wait", target=1.4, against=("iree",))
scattered = Row("1,000 scattered copies of 256 B", target=10, against=("iree",))
within = Row("Device to device, 256 MiB", target=2.5, against=("iree",), nbytes=LARGE)
upload = Row("Upload from an ndarray, 256 MiB", target=2, against=("cupy",), nbytes=LARGE)
download = Row("Download into an ndarray, 256 MiB", target=2, against=("cupy",), nbytes=LARGE)
chain = Row("Replay 100 dependent dispatches", target=2, against=("wgpu",))
uploads = Row("Upload from an ndarray, {size}", nbytes=moved, cases=SMALLER)
downloads = Row("Download into an ndarray, {size}", nbytes=moved, cases=SMALLER)
pinned_upload = Row("Upload from pinned memory, 256 MiB", nbytes=LARGE)
pinned_download = Row("Download into pinned memory, 256 MiB", nbytes=LARGE)


def add_transfers(name, library):
    def copy(size):
        gpu = library()
        dst, src = gpu.buffer(blank(size)), gpu.buffer(noise(size))
        yield gpu.copier(dst, src)
        assert np.array_equal(gpu.read(dst), noise(size))

    def send(size=LARGE):
        gpu = library()
        dst = gpu.buffer(blank(size))
        yield gpu.uploader(dst, noise(size))
        assert np.array_equal(gpu.read(dst), noise(size))

    def receive(size=LARGE):
        gpu, array = library(), blank(size)
        yield gpu.downloader(array, gpu.buffer(noise(size)))
        assert np.array_equal(array, noise(size))

    one.side(name)(lambda: copy(256))
    within.side(name)(lambda: copy(LARGE))
    for row, steps in (upload, send), (uploads, send), (download, receive), (downloads, receive):
        row.side(name)(steps)


def add_pinned(name, library):
    @pinned_upload.side(name)
    def _():
        gpu = library()
        dst, array = gpu.buffer(blank(LARGE)), gpu.pinned(LARGE)
        array[...] = noise(LARGE)
        yield gpu.uploader(dst, array)
        assert np.array_equal(gpu.read(dst), noise(LARGE))

    @pinned_download.side(name)
    def _():
        gpu = library()
        array = gpu.pinned(LARGE)
        array[...] = 0
        yield gpu.downloader(array, gpu.buffer(noise(LARGE)))
        assert np.array_equal(array, noise(LARGE))


def add_scatter(name, library, spell):
    """`spell(gpu, dst, src, job)` returns the function that makes the copies."""

    @scattered.side(name)
    def _():
        gpu, job = library(), Scatter()
        dst = gpu.buffer(job.dst)
        yield spell(gpu, dst, gpu.buffer(job.src), job)
        job.dst[...] = gpu.read(dst)
        assert job.is_done()


def add_chain(name, library):
    @chain.side(name)
    def _():
        gpu, x = library(), np.arange(ITEMS, dtype=np.uint32)
        y = gpu.buffer(blank(x.nbytes))
        run = gpu.chain(y, gpu.buffer(x.view(np.uint8)), ITEMS, STEPS)
        yield run
        expected = gpu.read(y).view(np.uint32)
        run()
        for _ in range(STEPS):
            expected = 3 * expected + x
        assert expected.any()
        assert np.array_equal(gpu.read(y).view(np.uint32), expected)


for name, library in ("hal", Hal), ("wgpu", Wgpu), ("iree", IreeVulkan), ("cupy", Cupy):
    add_transfers(name, library)
    add_scatter(name + " replayed" * (library in (Hal, Cupy)), library, library.scatterer)
    if library is not IreeVulkan:  # its Python command buffers have no dispatch
        add_chain(name, library)
add_transfers("iree recorded", IreeRecorded)
add_scatter("hal copy_blocks", Hal, Hal.block_copier)
add_scatter("cupy indexed", Cupy, Cupy.block_copier)
add_scatter("cupy kernel by hand", Cupy, Cupy.kernel_copier)
add_pinned("hal", Hal)
add_pinned("cupy", Cupy)


@one.side("hal replayed")
def _():
    gpu = Hal()
    dst, src = gpu.buffer(blank(256)), gpu.buffer(noise(256))
    with gpu.device.command_buffer() as cb:
        cb.copy(dst, src)
    yield "cb.run()"
    assert dst.read() == noise(256).tobytes()


@one.side("hal queued")
def _():
    gpu = Hal()
    queue, dst, src = gpu.device.queue(), gpu.buffer(blank(256)), gpu.buffer(noise(256))
    yield "queue.copy(dst, src).wait()"
    assert dst.read() == noise(256).tobytes()
