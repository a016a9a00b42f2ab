"""How many threads this process may keep busy."""

import os

from hal.runtime import cgroups


def usable_cpus() -> int:
    """Return the lower of the CPU affinity and the cgroup quota."""
    return min([len(os.sched_getaffinity(0)), *cgroup_quotas()])


def cgroup_quotas() -> list[int]:
    """Return the CPU quota, rounded up, of this process's cgroup and each one above it."""
    quotas = []
    for folder in cgroups.folders("cpu"):
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            match " ".join(cgroups.read(folder, name) for name in files).split():
                case [quota, period] if quota.isdigit():
                    quotas.append(-(-int(quota) // int(period)))
    return quotas
