"""Run mixed work from several threads, check each result, and watch what the process holds."""

import argparse
import asyncio
import contextlib
import ctypes
import os
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np

import hal

SOURCE = np.random.default_rng(0).random(1 << 21, np.float32)
SAMPLES = 10
MOST_GROWTH = {"resident MiB": 32, "threads": 8, "descriptors": 0}


def some_items(rng):
    return SOURCE[: 64 * int(2 ** rng.uniform(0, 15))]


def arrays(rng, device):
    x = some_items(rng).reshape(-1, 64)
    order = np.arange(len(x))[::-1]
    out = hal.zeros(x.shape, x.dtype)
    hal.copy_blocks(out, hal.clone(x.T).T, src_index=order)
    assert np.array_equal(hal.stack([out, x]), [x[order], x])


def chains(rng, device):
    x = some_items(rng)
    with hal.device().command_buffer() as cb:
        slot = cb.slot("out", x.shape, x.dtype)
        cb.apply(np.sqrt, cb.apply(np.multiply, x, 2), out=slot)
    out = hal.empty(x.shape, x.dtype)
    cb.run({"out": out})
    assert np.array_equal(out, np.sqrt(x * 2))


def queues(rng, device):
    x, mode = some_items(rng), rng.choice(list(hal.QueueMode)[1:])
    buffer, out = device.allocator.allocate(x.nbytes), hal.empty(x.shape, x.dtype)
    first, second, progress = device.queue(mode), device.queue(), device.semaphore()
    done = second.copy(out, buffer, wait=progress.at(1))
    first.copy(buffer, x, signal=progress.at(1))
    assert second.call(np.array_equal, out, x, wait=done).result()


def failures(rng, device):
    queue, gate = device.queue(), device.user_event()
    gated = queue.fill(device.allocator.allocate(4096), 1, wait=gate)
    gate.fail(KeyError("on purpose"))
    assert isinstance(gated.exception().__cause__, KeyError)
    with contextlib.suppress(hal.ExecutionError):
        queue.call(divmod, 1, 0).wait()
        raise AssertionError("the failure was swallowed")


def awaiting(rng, device):
    async def copy():
        await device.queue().copy(buffer, x)

    x = some_items(rng)
    buffer = device.allocator.allocate(x.nbytes, zero=False)
    asyncio.run(copy())
    assert pickle.loads(pickle.dumps(buffer)).read() == x.tobytes()


def sharing(rng, device):
    x = some_items(rng)
    assert np.array_equal(pickle.loads(ForkingPickler.dumps(hal.clone(x, shared=True))), x)


def own_devices(rng, device):
    x = some_items(rng)
    with hal.HostDevice(workers=rng.randint(1, 4)) as own:
        assert np.array_equal(own.queue().apply(np.negative, x).result(), -x)


def work(seed, goes_on):
    rng, devices, jobs = random.Random(seed), list(map(hal.device, hal.devices())), 0
    while goes_on(jobs):
        job = rng.choice([arrays, chains, queues, failures, awaiting, sharing, own_devices])
        job(rng, rng.choice(devices))
        jobs += 1
    return jobs


def for_seconds(seconds):
    deadline = time.monotonic() + seconds
    return lambda jobs: time.monotonic() < deadline


def holdings():
    """Idle memory is bounded by the pool's own rules, so it is given back first."""
    for name in hal.devices():
        hal.device(name).allocator.trim()
    ctypes.CDLL(None).malloc_trim(0)  # what NumPy has freed
    with open("/proc/self/statm") as file:
        resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
    threads, descriptors = (len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd"))
    return {"resident MiB": resident, "threads": threads, "descriptors": descriptors}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds, samples, jobs = parser.parse_args().seconds, [], 0
    with ThreadPoolExecutor(4) as threads:
        for sample in range(SAMPLES):
            seeds = range(4 * sample, 4 * sample + 4)
            jobs += sum(threads.map(work, seeds, [for_seconds(seconds / SAMPLES)] * 4))
            samples.append(holdings())
            print(f"{jobs:>9,} jobs  {samples[-1]}", flush=True)
    # What a thread has yet to drop can add to one sample, but a leak adds to all later ones.
    for name, allowed in MOST_GROWTH.items():
        values = [sample[name] for sample in samples]
        assert min(values[-3:]) <= max(values[:3]) + allowed, f"{name} grew: {values}"


if __name__ == "__main__":
    main()
