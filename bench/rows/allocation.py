"""New arrays, torch tensors as operands, and batches that leave DataLoader workers."""

import multiprocessing
import subprocess
import sys
import time

import numpy as np
from harness import Figure, KiB, MiB, Row, Size

import hal

SIZES = [{"size": Size(size)} for size in (64, 4 * KiB, 200_004, 3 * MiB, 48 * MiB)]

# What is timed, and what every item must then be.
CALLS = {
    "empty": ("lib.empty(count, float32)", None),
    "zeros": ("lib.zeros(count, float32)", 0),
    "full": ("lib.full(count, 3, float32)", 3),
}


def creating(lib, statement, expected):
    def steps(size):
        count, float32 = size // 4, np.float32
        array = yield statement
        assert (array.shape, array.dtype) == ((count,), float32), lib
        assert expected is None or (array == expected).all()

    return steps


for name, call in CALLS.items():
    row = Row(f"`{name}`, {{size}}", target=1, cases=SIZES)
    row.side("hal")(creating(hal, *call))
    row.side("numpy")(creating(np, *call))


def zeroing_and_using(lib):
    def steps(size):
        array = yield "x = lib.zeros(size, 'u1'); x[::4096] = 1; x"
        assert array.sum() == len(range(0, size, 4096)), lib

    return steps


used = Row(
    "`zeros`, then a write to each page, {size}",
    target=1,
    cases=[*SIZES[2:], {"size": Size(256 * MiB)}],
)
used.side("hal")(zeroing_and_using(hal))
used.side("numpy")(zeroing_and_using(np))


def zeroing_a_used_block(lib):
    def steps(size):
        lib.full(size, 1, "u1")
        array = yield "x = lib.zeros(size, 'u1'); x[size // 3] = 1; x"
        assert array.sum() == 1, lib

    return steps


LARGE = [{"size": Size(size)} for size in (48 * MiB, 256 * MiB)]
sparse = Row("`zeros` on a used block, then one write, {size}", target=1, cases=LARGE)
sparse.side("hal")(zeroing_a_used_block(hal))
sparse.side("numpy")(zeroing_a_used_block(np))

GROWING = """
import numpy as np, {lib} as lib

def peak():
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if "VmHWM" in line)

array, piece = np.ones(0, "u1"), np.ones(2 << 20, "u1")
before = peak()
for _ in range(100):
    array = lib.concatenate([array, piece])
assert array.all()
print(peak() - before)
"""


def growing(lib):
    def steps():  # in a process of its own, since the peak of a process never falls
        command = [sys.executable, "-P", "-c", GROWING.format(lib=lib)]
        yield Figure(int(subprocess.check_output(command)), "B")

    return steps


growth = Row("Peak memory while `concatenate` grows an array to 200 MiB", target=0.67)
growth.side("hal")(growing("hal"))
growth.side("numpy")(growing("numpy"))

live = Row(
    "Make and send a shared array of 800 B among {count:,} live ones",
    limit=200e-6,
    cases=[{"count": count} for count in (1000, 10_000)],
)


@live.side("hal")
def _(count):
    reader, writer = multiprocessing.Pipe(duplex=False)
    kept = [hal.zeros(100, shared=True) for _ in range(count)]
    received = yield "writer.send(hal.zeros(100, shared=True)); reader.recv()"
    assert received.shape == kept[0].shape and not received.any()


clone = Row("`clone`, {size}", target=1, cases=SIZES)


@clone.side("hal")
def _(size):
    x = np.arange(size // 4, dtype=np.float32)
    assert ((yield "hal.clone(x)") == x).all()


@clone.side("numpy")
def _(size):
    x = np.arange(size // 4, dtype=np.float32)
    assert ((yield "x.copy()") == x).all()


def copying_tensors(statement):
    def steps(size):
        import torch

        x, y = (torch.full((size // 2,), value, dtype=torch.bfloat16) for value in (0, 1))
        yield statement
        assert torch.equal(x, y)

    return steps


tensors = Row("Copy between bfloat16 tensors, {size}", target=1, cases=SIZES)
tensors.side("hal")(copying_tensors("hal.copy(x, y)"))
tensors.side("torch")(copying_tensors("x.copy_(y)"))


def loading(**options):
    def steps():
        import torch

        torch.set_num_threads(1)
        images = torch.rand(64, 3, 224, 224)
        batches = 30
        loader = torch.utils.data.DataLoader(list(images) * batches, 64, num_workers=2, **options)
        start = time.perf_counter()
        for batch in loader:
            assert torch.equal(torch.as_tensor(batch)[:, :, ::4, 0], images[:, :, ::4, 0])
        yield Figure((time.perf_counter() - start) / batches)

    return steps


def collate(samples):
    return hal.stack(samples, shared=True)


def use_one_thread(worker):
    hal.set_num_threads(1)


loader = Row("DataLoader, 2 workers: a batch of 64 float32 images of 3×224×224", target=2)
loader.side("hal")(loading(collate_fn=collate, worker_init_fn=use_one_thread))
loader.side("torch")(loading())
