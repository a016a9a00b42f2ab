"""How many threads this process may keep busy."""

import os

PROCESS_CGROUPS = "/proc/self/cgroup"
CGROUP_ROOT = "/sys/fs/cgroup"


def usable_cpus() -> int:
    """Return the lower of the CPU affinity and the cgroup quota."""
    return min([len(os.sched_getaffinity(0)), *cgroup_quotas()])


def cgroup_quotas() -> list[int]:
    """Return the CPU quota, rounded up, of this process's cgroup and each one above it."""
    quotas = []
    for line in _read(PROCESS_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = CGROUP_ROOT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = f"{CGROUP_ROOT}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may see its own group as the root, so folders that are missing are passed.
        parts = [part for part in group.split("/") if part]
        for depth in range(len(parts) + 1):
            words = " ".join(_read(os.path.join(mount, *parts[:depth], name)) for name in files)
            match words.split():
                case [quota, period] if quota.isdigit():
                    quotas.append(-(-int(quota) // int(period)))
    return quotas


def _read(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
