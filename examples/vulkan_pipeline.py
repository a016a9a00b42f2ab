"""Stream batches through a GPU: the host prepares one while earlier ones go up, run and come back.

Each stage has a queue, and a semaphore that counts the batches it has finished. Everything is
submitted at once, and a ring of buffers bounds the memory.
"""

import sys
import time

import numpy as np

import hal

SHADER = """#version 450
layout(local_size_x = 128) in;
layout(binding = 0) writeonly buffer Smooth { float smoothed[]; };
layout(binding = 1) readonly buffer Samples { float samples[]; };
layout(push_constant) uniform Constants { float weight; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    smoothed[i] = weight * (samples[i] + samples[i + 1] + samples[i + 2]);
}
"""
RING = 3


def prepare(samples: np.ndarray, batch: int) -> None:
    """Stand for reading or decoding a batch."""
    np.random.default_rng(batch).random(dtype=np.float32, out=samples)


def run_pipeline(gpu: hal.Device, results: np.ndarray) -> None:
    """Fill each row of `results` with one batch, smoothed."""
    batches, items = results.shape
    smooth = gpu.load_executable(SHADER)["main"]
    on_host = hal.empty((RING, items + 2), np.float32)
    inputs = [gpu.allocator.allocate(on_host[0].nbytes) for _ in range(RING)]
    outputs = [gpu.allocator.allocate(results[0].nbytes) for _ in range(RING)]
    preparer = hal.device().queue()
    uploader, runner, downloader = (gpu.queue() for _ in range(3))
    prepared, uploaded, computed, downloaded = (gpu.semaphore() for _ in range(4))

    for batch in range(batches):
        slot, done = batch % RING, batch + 1
        freed = max(done - RING, 0)  # the next stage has then finished with this slot
        preparer.call(
            prepare, on_host[slot], batch, wait=[uploaded.at(freed)], signal=[prepared.at(done)]
        )
        uploader.copy(
            inputs[slot],
            on_host[slot],
            wait=[prepared.at(done), computed.at(freed)],
            signal=[uploaded.at(done)],
        )
        runner.dispatch(
            smooth,
            items,
            outputs[slot],
            inputs[slot],
            1 / 3,
            wait=[uploaded.at(done), downloaded.at(freed)],
            signal=[computed.at(done)],
        )
        downloader.copy(
            results[batch], outputs[slot], wait=[computed.at(done)], signal=[downloaded.at(done)]
        )
    downloaded.wait(batches)  # raises if any stage failed


def main(batches: int = 12, items: int = 1 << 18) -> None:
    try:
        gpu = hal.device("vulkan")
        gpu.load_executable(SHADER)
    except hal.FailedPreconditionError as error:
        print(error, file=sys.stderr)  # it names what to install
        return
    results = hal.empty((batches, items), np.float32)
    start = time.perf_counter()
    run_pipeline(gpu, results)
    elapsed = time.perf_counter() - start

    samples = np.empty(items + 2, np.float32)
    for batch, result in enumerate(results):
        prepare(samples, batch)
        assert np.allclose(result, (samples[:-2] + samples[1:-1] + samples[2:]) / 3)
    print(f"{batches} batches of {items:,} samples on {gpu.name} in {1000 * elapsed:.1f} ms")


if __name__ == "__main__":
    main()
