"""What the system says of the CPUs: how many this process may keep busy, and their caches."""

import os

from hal.runtime import cgroups
from hal.runtime.affinity import without_openmp_binding
from hal.runtime.cgroups import parse_count

CPU_ROOT = "/sys/devices/system/cpu"
MAX_CACHE_KIB = 1 << 30  # a size past this is made up, and products of it could overflow


def usable_cpus() -> int:
    """Return the lower of the main thread's CPU affinity and the cgroup quota."""
    return min([len(without_openmp_binding(os.sched_getaffinity(os.getpid()))), *cgroup_quotas()])


def cgroup_quotas() -> list[int]:
    """Return the CPU quota, rounded up, of this process's cgroup and each one above it."""
    quotas = []
    for folder in cgroups.folders("cpu"):
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            words = " ".join(cgroups.read(folder, name) for name in files).split()
            match [parse_count(word) for word in words]:
                case [int(quota), int(period)] if quota and period:
                    quotas.append(-(-quota // period))
    return quotas


def data_caches() -> dict[int, tuple[int, int]]:
    """Return, by level, the bytes in one data cache and how many CPUs share it.

    It asks the kernel, since sysconf adds up a package's last-level caches on some CPUs.
    """
    caches = {}
    for index in range(8):
        folder = f"{CPU_ROOT}/cpu{min(os.sched_getaffinity(0))}/cache/index{index}"
        if cgroups.read(folder, "type").strip() in ("Data", "Unified"):
            level = parse_count(cgroups.read(folder, "level"))
            kib = parse_count(cgroups.read(folder, "size").strip().removesuffix("K"))
            mask = cgroups.read(folder, "shared_cpu_map")
            sharers = sum(
                int(digit, 16).bit_count() for digit in mask if digit in "123456789abcdef"
            )
            if level and kib and kib <= MAX_CACHE_KIB:
                caches[level] = kib << 10, max(sharers, 1)
    return caches
