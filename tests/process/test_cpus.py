"""How many threads there are and where they run, and the files and settings that decide it."""

import os

import pytest

from hal.runtime import cgroups, cpus

CPUS = os.sched_getaffinity(0)
UNSET = {"HAL_NUM_THREADS": "", "OMP_NUM_THREADS": ""}
needs_two_cpus = pytest.mark.skipif(cpus.usable_cpus() < 2, reason="there is one CPU")


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(text) + b"\n")


@pytest.mark.parametrize(
    ("own", "openmp", "expected"),
    [
        ("", "", 8),
        (" 12 ", "1", 12),
        ("", "1", 1),
        ("", " 3 ,2,1", 3),
        ("", "100", 8),
        ("", "0", 8),
        ("", "²", 8),
        ("many", "2", 2),
        ("0", "-1", 8),
        pytest.param("9" * 5000, "9" * 5000, 8, id="huge"),
    ],
)
def test_the_count_follows_affinity_and_settings(run_script, own, openmp, expected):
    finished = run_script(
        """
        import builtins, os
        os.sched_getaffinity = lambda _: range(8)  # a machine with eight CPUs and no quota
        plain_open = open
        builtins.open = lambda path, *rest, **options: plain_open(
            os.devnull if path == "/proc/self/cgroup" else path, *rest, **options)
        import hal
        print(hal.get_num_threads())
        """,
        env={"HAL_NUM_THREADS": own, "OMP_NUM_THREADS": openmp, "OPENBLAS_NUM_THREADS": "1"},
    )
    assert int(finished.stdout) == expected
    assert ("HAL_NUM_THREADS" in finished.stderr) == (own.strip() not in ("", "12"))


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/outside", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        (
            "4:cpu,cpuacct:/a\n3:memory:/a",
            {"cpu/a/cpu.cfs_quota_us": "400000", "cpu/a/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("\nno colons\n1:cpu\n0::/a:b", {"a:b/cpu.max": "2 1"}, 2),
        ("0::/a\x1cb\udcff", {"a\x1cb\udcff/cpu.max": "2 1"}, 2),
        ("0::/a\0b", {"cpu.max": "2 1"}, 2),
        pytest.param("0::" + "/a" * 500_000, {"a/cpu.max": "2 1"}, 2, id="deep"),
        ("0::/", {"cpu.max/a folder": ""}, 64),
        *(
            pytest.param("0::/", {"cpu.max": text}, 64, id=ascii(text[:9]))
            for text in ["", "5", "5 0", "0 5", "5 max", "5 -1", "² 1", "1 2 3", "9" * 5000 + " 1"]
        ),
    ],
)
def test_the_count_is_the_lower_of_affinity_and_quota(
    monkeypatch, tmp_path, groups, files, expected
):
    write_files(tmp_path, {"self": groups, **files})
    monkeypatch.setattr(cgroups, "PROCESS_CGROUPS", str(tmp_path / "self"))
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert cpus.usable_cpus() == expected


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({}, {2: (1 << 20, 10)}),
        ({"shared_cpu_map": "?"}, {2: (1 << 20, 1)}),
        ({"shared_cpu_map": ""}, {2: (1 << 20, 1)}),
        *(({"size": size}, {}) for size in ["", "0K", "-1K", "big", "\udcff", "9" * 19 + "K"]),
        ({"level": "two"}, {}),
        ({"type": "Instruction"}, {}),
    ],
)
def test_a_cache_that_is_oddly_described_is_passed_over(monkeypatch, tmp_path, odd, expected):
    usual = {"type": "Unified", "level": "2", "size": "1024K", "shared_cpu_map": "03,000000ff"}
    folder = tmp_path / f"cpu{min(CPUS)}/cache"
    write_files(folder / "index0", usual | odd)
    write_files(folder / "index1", usual | {"level": "3"})
    monkeypatch.setattr(cpus, "CPU_ROOT", str(tmp_path))
    assert cpus.data_caches() == expected | {3: (1 << 20, 10)}


# Fails unless a worker and a thread for callbacks start on the CPUs `expected`.
CHECK_PLACEMENT = """
def start_threads():
    before, gate = os.sched_getaffinity(0), hal.device().user_event()
    queue = hal.device().queue()
    queue.fill(bytearray(8 << 20), 1, wait=[gate])
    found.append(queue.call(os.sched_getaffinity, 0))
    gate.complete()
    found.append(os.sched_getaffinity(0) == before)

found = []
{start}
assert found[0].result() == expected and found[1]
workers = []
while not workers:
    names = {{int(task.name): task / "comm" for task in pathlib.Path("/proc/self/task").iterdir()}}
    workers = [task for task, name in names.items() if name.read_text() == "hal-worker\\n"]
assert all(os.sched_getaffinity(worker) == expected for worker in workers)
"""
IMPORTS = "import ctypes, os, pathlib, threading\nexpected = os.sched_getaffinity(0)\n"


@pytest.fixture(params=["the system's", "torch's"])
def load_openmp(request, run_script):
    """A statement that loads libgomp, which under OMP_PROC_BIND binds the thread that runs it."""
    library = "libgomp.so.1"
    if request.param == "torch's":
        library = f"{pytest.importorskip('torch').__path__[0]}/lib/{library}"
    statement = f"ctypes.CDLL({library!r})"
    if run_script(f"import ctypes; {statement}", returncode=None).returncode:
        pytest.skip(f"there is no {library}")
    return f"os.environ.update(OMP_PROC_BIND='true'); {statement}"


@needs_two_cpus
@pytest.mark.parametrize("order", ["{}; import hal", "import hal; {}"])
def test_openmp_binds_only_the_main_thread(run_script, load_openmp, order):
    run_script(
        IMPORTS
        + order.format(load_openmp)
        + "\nassert len(os.sched_getaffinity(0)) == 1"
        + f"\nassert hal.get_num_threads() == {cpus.usable_cpus()}"
        + CHECK_PLACEMENT.format(start="start_threads()"),
        env=UNSET,
    )


@needs_two_cpus
@pytest.mark.parametrize(
    ("order", "count"),
    [
        ("{pin}; import hal", 1),
        ("{pin}; {load}; import hal", 1),
        ("{load}; {pin}; import hal", 1),
        ("import hal; {load}; {pin}", cpus.usable_cpus()),
    ],
)
def test_the_users_own_affinity_is_kept(run_script, load_openmp, order, count):
    pin = "expected = {max(expected)}; os.sched_setaffinity(0, expected)"
    run_script(
        IMPORTS
        + order.format(pin=pin, load=load_openmp)
        + f"\nassert hal.get_num_threads() == {count}"
        + CHECK_PLACEMENT.format(start="start_threads()"),
        env=UNSET,
    )


@needs_two_cpus
def test_a_pinned_python_thread_does_not_pin_hal(run_script):
    start = f"""
def pinned():
    global hal
    os.sched_setaffinity(0, [max(expected)])
    import hal
    start_threads()

thread = threading.Thread(target=pinned)
thread.start()
thread.join()
assert hal.get_num_threads() == {cpus.usable_cpus()}
"""
    run_script(IMPORTS + CHECK_PLACEMENT.format(start=start), env=UNSET)
