"""The pool of host memory."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize("smallest", [1, 300_000])
def test_threads_never_get_the_same_block(allocator, smallest):
    handed_over = []
    wrong = []

    def churn(mark):
        for size in np.random.default_rng(mark).integers(1, 600_000, 300):
            array = hal.full(smallest + (size >> (size % 12)), mark, np.uint8)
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


@pytest.mark.parametrize("setting", ["1G", "-1", "1.5", "9" * 5000], ids=lambda text: text[:4])
def test_a_bad_cap_is_ignored_with_a_warning(monkeypatch, setting):
    monkeypatch.setenv("HAL_POOL_BYTES", setting)
    with pytest.warns(RuntimeWarning, match="HAL_POOL_BYTES.*ignored"):
        assert capacity.idle_limit(8) == capacity.usable_memory() // 8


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
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
@pytest.mark.parametrize("when", ["before", "while live", "while idle", "from C"])
def test_idle_memory_does_not_fail_numpy_under_a_limit(run_script, limit, when):
    source = f"""
import ctypes
hal.empty(1)
allowed = pages({0 if limit == "RLIMIT_AS" else 5}) + 400 * MiB

def set_limit(when):
    if when == "{when}":
        resource.setrlimit(resource.{limit}, (allowed, -1))

set_limit("before")
arrays = [hal.empty(100 * MiB, np.uint8), hal.empty(100 * MiB, np.uint8, shared=True)]
set_limit("while live")
del arrays
set_limit("while idle")
if "{when}" == "from C":
    ctypes.CDLL(None).setrlimit(resource.{limit}, (ctypes.c_long * 2)(allowed, -1))
    assert soon(lambda: allocator.statistics.pooled_bytes == 0, 3)
np.empty(320 * MiB, np.uint8)
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
def test_a_generous_limit_leaves_blocks_warm(run_script):
    source = """
resource.setrlimit(resource.RLIMIT_AS, (pages(0) + 4096 * MiB, -1))
hal.full(48 * MiB, 7, np.uint8)
assert hal.empty(48 * MiB, np.uint8)[-1] == 7
"""
    run_script(PRELUDE + source, env={"HAL_POOL_BYTES": str(256 * MiB)})


def geometric(first, last, count):
    return [int(size) for size in np.geomspace(first, last, count)]


# Each step allocates its sizes together, while the step before it is still live.
PATTERNS = {
    "growing": [[size] for size in geometric(MiB, 60 * MiB, 80)],
    "shrinking": [[size] for size in geometric(60 * MiB, MiB, 80)],
    "many classes": np.random.default_rng(0).integers(1, 8 * MiB, (100, 5)).tolist(),
    "large after small": [[size] * (7 * MiB // size) for size in geometric(20_000, 7 * MiB, 30)],
    "small after large": [[size] * (7 * MiB // size) for size in geometric(7 * MiB, 20_000, 30)],
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("way", ["private", "shared", "both", "threads"])
def test_live_and_idle_memory_stay_in_proportion_to_the_peak(allocator, pattern, way):
    steps, peak = [[], []], 0

    def take_step(number, sizes):
        nonlocal peak
        del steps[0]
        shared = way == "shared" or (way == "both" and number % 3 == 0)
        steps.append([hal.empty(size, np.uint8, shared=shared) for size in sizes])
        live = sum(array.nbytes for step in steps for array in step)
        peak = max(peak, live)
        return (live + allocator.statistics.pooled_bytes) / max(peak, 4 * MiB)

    for step in enumerate(PATTERNS[pattern]):
        if way == "threads":
            with ThreadPoolExecutor(1) as thread:
                assert thread.submit(take_step, *step).result() <= 1.5
        else:
            assert take_step(*step) <= 1.5


@pytest.mark.unsanitized
def test_growing_an_array_takes_about_as_much_as_two_copies(run_script):
    source = """
before, array, piece = pages(1), np.ones(0, np.uint8), np.ones(MiB, np.uint8)
for _ in range(64):
    array = hal.concatenate([array, piece])
assert array.all() and pages(1) - before < 1.5 * 128 * MiB
"""
    run_script(PRELUDE + source)


@pytest.mark.unsanitized
@pytest.mark.parametrize("small", [5000, 100_000])
@pytest.mark.parametrize("large", [300_000, 6 * MiB])
def test_the_pages_of_small_blocks_make_way_for_large_ones(run_script, small, large):
    source = f"""
before = pages(1)
for size in {small}, {large}, {small}, {large}:
    arrays = [hal.full(size, 1, np.uint8) for _ in range(48 * MiB // size)]
    assert pages(1) - before < 1.6 * 48 * MiB, size
    last = np.ones(size, np.uint8)  # malloc cannot shrink its heap past this
    del arrays
"""
    run_script(PRELUDE + source)


def test_sizes_that_take_turns_share_one_warm_block(allocator):
    large = hal.full(40 * MiB, 7, np.uint8)
    address = large.ctypes.data
    del large
    for sizes in [24], [40], [20, 20], [40], [16, 8, 16], [18, 18], [40]:
        arrays = [hal.empty(size * MiB, np.uint8) for size in sizes]
        assert arrays[0].ctypes.data == address and all(array[-1] == 7 for array in arrays)
        assert not any(np.may_share_memory(*pair) for pair in itertools.combinations(arrays, 2))
        del arrays


def test_a_block_that_was_cut_from_a_larger_one_outlives_the_rest(allocator):
    hal.full(40 * MiB, 7, np.uint8)
    head = hal.empty(24 * MiB, np.uint8)
    assert allocator.statistics.pooled_bytes == 16 * MiB
    allocator.trim()
    other = hal.full(16 * MiB, 8, np.uint8)
    assert (head == 7).all()
    del head
    assert allocator.statistics.pooled_bytes == 24 * MiB and (other == 8).all()


@pytest.mark.unsanitized
@pytest.mark.parametrize("size", [32 * MiB, 128 * MiB])
@pytest.mark.parametrize(
    "zeros", ["hal.zeros(size, np.uint8)", "allocator.allocate(size, alignment=4 * MiB).asarray()"]
)
def test_zeros_on_a_used_block_are_filled_only_if_they_will_be_used(run_script, zeros, size):
    source = f"""
size = {size}
before = pages(1)
allocator.allocate(size, alignment=4 * MiB, zero=False).fill(7)
for step, is_filled in [(size, 0), (4096, 0), (4096, 0), (4096, 1), (size, 1), (size, 0)]:
    array = {zeros}
    assert array.ctypes.data % (4 * MiB) == 0 or "alignment" not in "{zeros}"
    assert soon(lambda: (pages(1) - before > size // 2) == is_filled, 3), (step, is_filled)
    assert not array[:: 4096 if step == 4096 else size // 2].any()
    array[::step] = 1
    del array
"""
    run_script(PRELUDE + source, env={"HAL_POOL_BYTES": str(1024 * MiB)})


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


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\n\n",
        b"anon\nMemAvailable:",
        b"anon x\nMemAvailable: -1 kB",
        b"0",
        b"\xff\0",
        b"9" * 5000,
    ],
    ids=lambda text: repr(text[:8]),
)
@pytest.mark.parametrize("name", ["memory.max", "memory.stat", "meminfo"])
def test_an_odd_file_sets_no_limit(tmp_path, monkeypatch, name, text):
    files = {"memory.max": b"%d" % (64 * MiB), "membership": b"0::/", name: text}
    for file, content in files.items():
        (tmp_path / file).write_bytes(content)
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(cgroups, "PROCESS_CGROUPS", str(tmp_path / "membership"))
    monkeypatch.setattr(capacity, "MEMINFO", str(tmp_path / "meminfo"))
    assert capacity.available_memory() == capacity.usable_memory() >= 64 * MiB
    assert (capacity.usable_memory() == 64 * MiB) == (name != "memory.max")
