"""How many threads there are, when they start, and that they rest."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal
from hal.runtime import cgroups, cpus


def test_one_thread_serves_waits_across_queues(run):
    run(
        """
        queues, semaphore = [device.queue() for _ in range(4)], device.semaphore()
        part = dst[: 1 << 18]
        for first, queue in reversed(list(enumerate(queues))):  # each wait before its signal
            for step in range(first, 40, 4):
                links = {"wait": semaphore.at(step), "signal": semaphore.at(step + 1)}
                queue.apply(np.add, part, 1, out=part, **links)
        while semaphore.value < 40:  # with nobody waiting
            time.sleep(0.001)
        assert (part == 40).all()
        assert queues[0].call(lambda: queues[1].copy(dst, src).wait()).result() is None
        assert np.array_equal(dst, src) and has_workers(1)
        """,
        threads=1,
    )


@pytest.mark.unsanitized
def test_threads_start_on_first_need_and_then_sleep(run):
    run(
        """
        def switches():
            total = 0
            for task in os.listdir("/proc/self/task"):
                with open(f"/proc/self/task/{task}/status") as file:
                    status = dict(line.split(":", 1) for line in file)
                if status["Name"].strip() == "hal-worker":
                    if status["State"].split()[0] != "S":
                        return None
                    total += int(status["voluntary_ctxt_switches"])
            return total

        queue, gate = device.queue(), device.user_event()
        hal.copy(dst[:64], src[:64])
        queue.copy(dst[:64], src[:64]).wait()
        assert threads_named("hal-worker") == threads_named("hal-callbacks") == 0
        queue.copy(dst, src).wait()
        assert has_workers(4)
        queue.copy(dst, src, wait=[gate])
        while True:  # ends only if every worker sleeps through a whole interval
            before = switches()
            time.sleep(0.2)
            if before is not None and before == switches():
                break
        """
    )


def test_the_count_follows_affinity_unless_it_is_set(run_script):
    source = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import hal
        print(hal.get_num_threads())
        """
    for setting, expected in ("", 1), ("3", 3), ("many", 1):
        finished = run_script(source, env={"HAL_NUM_THREADS": setting})
        assert int(finished.stdout) == expected
        assert ("HAL_NUM_THREADS" in finished.stderr) == (setting == "many")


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
    ],
)
def test_the_count_is_the_lower_of_affinity_and_quota(
    monkeypatch, tmp_path, groups, files, expected
):
    for name, text in {"self": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "PROCESS_CGROUPS", str(tmp_path / "self"))
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert cpus.usable_cpus() == expected


@pytest.mark.parametrize("imports", ["hal, threadpoolctl", "threadpoolctl, hal"])
def test_threadpoolctl_sets_the_count(run_script, imports):
    run_script(
        f"""
        import {imports}
        hal.set_num_threads(5)
        found = threadpoolctl.threadpool_info()
        assert [each["num_threads"] for each in found if each["user_api"] == "hal"] == [5]
        with threadpoolctl.threadpool_limits(1):
            assert hal.get_num_threads() == 1
        assert hal.get_num_threads() == 5
        """
    )


def test_closing_a_device_ends_its_threads(run):
    run(
        """
        with hal.HostDevice(workers=3) as own:
            event = own.queue().copy(dst, src)
        assert event.done() and np.array_equal(dst, src)
        hal.HostDevice(workers=3).queue().fill(dst, 1).wait()  # dropped, not closed
        while threads_named("hal-worker"):
            gc.collect()
            time.sleep(0.01)
        """
    )


@pytest.mark.parametrize("workers", [1, 2, 64])
@pytest.mark.parametrize("mode", hal.QueueMode)
def test_many_threads_share_a_queue_and_a_command_buffer(low_share_cost, workers, mode):
    meeting = threading.Barrier(6)
    with hal.HostDevice(workers) as device:
        queue = device.queue(mode)
        with device.command_buffer() as cb:
            counts = cb.slot("counts", 5000, np.int64)
            cb.apply(np.add, counts, 1, out=counts)

        def count(_):
            own = np.zeros(5000, np.int64)
            meeting.wait()
            for _ in range(20):
                cb.run({"counts": own})
                queue.submit(cb, bindings={"counts": own}).wait()
                queue.call(np.add, own, 1, own).wait()
            return set(own.tolist())

        with ThreadPoolExecutor(6) as threads:
            assert list(threads.map(count, range(6))) == [{60}] * 6


def test_the_count_may_change_while_work_runs(low_share_cost):
    before, queue, counts = hal.get_num_threads(), hal.device().queue(), np.zeros(50_000, np.int64)
    try:
        for step in range(200):
            queue.apply(np.add, counts, 1, out=counts)
            hal.set_num_threads(1 + step * 5 % 7)
        queue.synchronize(60)
    finally:
        hal.set_num_threads(before)
    assert (counts == 200).all()
