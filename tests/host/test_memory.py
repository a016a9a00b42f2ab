"""The pool of host memory."""

import threading

import numpy as np
import pytest

import hal
from hal.host import capacity
from hal.runtime import cgroups

MiB = 1 << 20

PRELUDE = """
import os, resource, time
import numpy as np, hal

MiB = 1 << 20
allocator = hal.device().allocator

def pages(field):
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()

def sweepers():
    names = []
    for task in os.listdir("/proc/self/task"):
        try:
            names.append(open(f"/proc/self/task/{task}/comm").read().strip())
        except OSError:
            pass
    return names.count("hal-memory")

def soon(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
"""


@pytest.fixture
def allocator():
    allocator = hal.device().allocator
    allocator.trim()
    return allocator


@pytest.mark.parametrize("size", [1, 64, 1000, 4096, 70_000, 300_000, 5 * MiB + 1])
def test_a_freed_block_is_reused_and_zeroed(allocator, size):
    first = hal.full(size, 0xAB, np.uint8)
    address = first.ctypes.data
    del first
    second = hal.zeros(size, np.uint8)
    assert second.ctypes.data == address
    assert not second.any()


def test_a_block_touched_in_few_places_is_zeroed_without_being_paged_in(allocator):
    first = hal.empty(64 * MiB, np.uint8)
    first[0] = first[-1] = 1
    del first
    second = hal.zeros(64 * MiB, np.uint8)
    assert not second.any()


def test_no_size_wastes_more_than_an_eighth(allocator):
    for size in [(1 << bits) + step for bits in range(10, 25) for step in (-1, 0, 1, 12345)]:
        hal.empty(size, np.uint8)
        assert size <= allocator.statistics.pooled_bytes <= size + size // 8
        allocator.trim()


@pytest.mark.parametrize("alignment", [1, 64, 256, 4096, 1 << 16, 4 * MiB])
@pytest.mark.parametrize("size", [0, 100, 5000, MiB])
def test_alignment_holds_for_reused_blocks(allocator, size, alignment):
    warm = [allocator.allocate(size) for _ in range(4)]
    del warm
    buffers = [allocator.allocate(size, alignment=alignment) for _ in range(4)]
    assert all(b.asarray().ctypes.data % max(alignment, 64) == 0 for b in buffers)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("size", [1 << 47, 1 << 62, (1 << 63) - 1])
def test_an_absurd_size_is_refused_and_leaves_the_pool_alone(allocator, size, shared):
    hal.empty(MiB, np.uint8)
    with pytest.raises(hal.ResourceExhaustedError, match=str(size)):
        allocator.allocate(size, shared=shared)
    assert allocator.statistics.pooled_bytes == MiB


def test_threads_never_get_the_same_block(allocator):
    handed_over = []
    wrong = []

    def churn(mark):
        for size in np.random.default_rng(mark).integers(1, 600_000, 300):
            array = hal.full(size >> (size % 12), mark, np.uint8)
            handed_over.append((mark, array))
            if len(handed_over) > 16:
                owner, older = handed_over.pop(0)
                wrong.extend(older[older != owner][:1])
            if size % 97 == 0:
                allocator.trim()

    threads = [threading.Thread(target=churn, args=(mark,)) for mark in range(1, 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
    handed_over.clear()
    allocator.trim()
    assert allocator.statistics.pooled_bytes == 0


@pytest.mark.parametrize("cap", [0, 16 * MiB])
def test_the_cap_holds_and_new_sizes_push_out_old_ones(run_script, cap):
    source = f"""
for size in 1000, 100_000, MiB, 3 * MiB:
    arrays = [hal.empty(size, np.uint8) for _ in range(40)]
    del arrays
    assert allocator.statistics.pooled_bytes <= allocator.statistics.pool_limit == {cap}
hal.full(8 * MiB, 7, np.uint8)
assert hal.empty(8 * MiB, np.uint8)[-1] == (7 if {cap} else 0)
"""
    run_script(PRELUDE + source, env={"HAL_POOL_BYTES": str(cap)})


@pytest.mark.unsanitized
def test_idle_memory_goes_back_by_itself_and_the_thread_ends(run_script):
    source = """
assert sweepers() == 0
before = pages(1)
arrays = [hal.full(size, 1, np.uint8) for size in [64 * MiB, MiB] + [50_000] * 100]
arrays.append(hal.full(16 * MiB, 1, np.uint8, shared=True))
del arrays
assert pages(1) > before + 80 * MiB and soon(lambda: sweepers() == 1, 5)
assert soon(lambda: sweepers() == 0, 10)
assert pages(1) < before + 8 * MiB
assert allocator.statistics.pooled_bytes == 0

hal.empty(100)
assert soon(lambda: sweepers() == 1, 5)
allocator.trim()
assert soon(lambda: sweepers() == 0, 2)
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_zeros_that_nobody_touches_stay_out_of_memory(run_script):
    source = """
before = pages(1)
for _ in range(3):
    hal.zeros(128 * MiB, np.uint8)[0] = 1
assert pages(1) < before + 16 * MiB
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_the_pool_is_emptied_before_memory_runs_out(run_script):
    source = """
hal.empty(96 * MiB, np.uint8)
resource.setrlimit(resource.RLIMIT_AS, (pages(0) + 64 * MiB, -1))
kept = hal.empty(128 * MiB, np.uint8)
assert allocator.statistics.pooled_bytes == 0
try:
    hal.empty(128 * MiB, np.uint8)
except hal.ResourceExhaustedError:
    print("refused")
"""
    finished = run_script(PRELUDE + source, env={"HAL_POOL_BYTES": str(256 * MiB)})
    assert finished.stdout == "refused\n"


@pytest.mark.unsanitized
def test_a_forked_child_starts_with_an_empty_working_pool(run_script):
    source = """
import threading

def churn():
    while running:
        hal.empty(MiB, np.uint8), hal.empty(100), allocator.trim()

running = True
thread = threading.Thread(target=churn)
thread.start()
inherited = hal.full(MiB, 5, np.uint8)
try:
    for _ in range(20):
        if (child := os.fork()) == 0:
            fine = allocator.statistics.pooled_bytes == 0 and (inherited == 5).all()
            del inherited
            fine &= not hal.zeros(MiB, np.uint8).any() and soon(lambda: sweepers() == 1, 5)
            os._exit(0 if fine else 1)
        assert os.waitpid(child, 0)[1] == 0
finally:
    running = False
"""
    run_script(PRELUDE + source)


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage"),
    [
        ("0::/a/b", "a", "memory.max", "anon 1000\nfile 900000\nshmem 24"),
        ("4:memory:/a/b", "memory/a", "memory.limit_in_bytes", "total_rss 1000\ntotal_shmem 24"),
    ],
)
def test_a_control_group_limits_memory(tmp_path, monkeypatch, membership, folder, limit, usage):
    (tmp_path / folder / "b").mkdir(parents=True)
    (tmp_path / folder / "b" / limit).write_text("max\n")
    (tmp_path / folder / limit).write_text(f"{MiB}\n")
    (tmp_path / folder / "memory.stat").write_text(usage)
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(cgroups, "PROCESS_CGROUPS", str(tmp_path / "membership"))
    monkeypatch.delenv("HAL_POOL_BYTES", raising=False)
    assert capacity.idle_limit(8) == MiB // 8
    assert capacity.available_memory() == MiB - 1024
