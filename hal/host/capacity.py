"""How much memory this process may use."""

import os

from hal.runtime import cgroups

# What a group cannot give back without swapping, as versions 2 and 1 name it.
UNRECLAIMABLE = ("anon", "shmem"), ("total_rss", "total_shmem")


def usable_memory() -> int:
    """Return the bytes of the machine's memory, or the process's limit if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_limits().values()])


def available_memory() -> int:
    """Return the bytes that the process could take now without anything being killed."""
    machine = _table(cgroups.read("/proc/meminfo"))
    headrooms = [1024 * (machine["MemAvailable:"] + machine["SwapFree:"])]
    for folder, limit in _limits().items():
        used = _table(cgroups.read(folder, "memory.stat"))
        headrooms.append(limit - max(sum(used.get(k, 0) for k in keys) for keys in UNRECLAIMABLE))
    return min(headrooms)


def idle_limit(fraction: int) -> int:
    """Return the pool's cap: HAL_POOL_BYTES, or else a fraction of the usable memory."""
    setting = os.environ.get("HAL_POOL_BYTES", "").strip()
    if not setting:
        return usable_memory() // fraction
    if not setting.isdecimal():
        raise ValueError(f"HAL_POOL_BYTES must be a number of bytes, not {setting!r}")
    return min(int(setting), usable_memory())


def _limits() -> dict[str, int]:
    return {
        folder: int(text)
        for folder in cgroups.folders("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        if (text := cgroups.read(folder, name).strip()).isdecimal()
    }


def _table(text: str) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, text.splitlines())}
