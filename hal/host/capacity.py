"""How much memory this process may use. A file that cannot be read or understood sets no limit."""

import os
import time
import warnings

from hal.runtime import cgroups

# What a group cannot give back without swapping, as versions 2 and 1 name it.
UNRECLAIMABLE = ("anon", "shmem"), ("total_rss", "total_shmem")
MEMINFO = "/proc/meminfo"
# Stands in where the system does not say how much memory it has.
ASSUMED_BYTES = 4 << 30
# A refusal must leave room to handle it: this fraction of the usable memory, up to so many bytes.
RESERVE_FRACTION, MAX_RESERVE_BYTES = 32, 64 << 20
# Reading the kernel's files costs more than a small block does. So one reading also admits the
# blocks of the next moments, up to this fraction of what it left over.
CREDIT_FRACTION, CREDIT_SECONDS = 256, 0.01

_credit = 0, 0.0  # the bytes, and when they expire; threads that race here overspend by a block


def usable_memory() -> int:
    """Return the bytes of the machine's memory, or the process's limit if that is less."""
    return min([_physical_memory(), *_limits().values()])


def available_memory() -> int:
    """Return the bytes that the process could take now without anything being killed."""
    machine = _table(cgroups.read(MEMINFO))
    headrooms = [_physical_memory()]
    if "MemAvailable:" in machine:
        headrooms = [1024 * (machine["MemAvailable:"] + machine.get("SwapFree:", 0))]
    for folder, limit in _limits().items():
        used = _table(cgroups.read(folder, "memory.stat"))
        headrooms.append(limit - max(sum(used.get(k, 0) for k in keys) for keys in UNRECLAIMABLE))
    return min(headrooms)


def admits(size: int) -> bool:
    """Say whether the process can take `size` more bytes, which the caller then does."""
    global _credit
    credit, expiry = _credit
    if size <= credit and time.monotonic() < expiry:
        _credit = credit - size, expiry
        return True
    spare = available_memory() - size - MAX_RESERVE_BYTES
    if spare < 0:
        spare += max(MAX_RESERVE_BYTES - usable_memory() // RESERVE_FRACTION, 0)
    _credit = spare // CREDIT_FRACTION, time.monotonic() + CREDIT_SECONDS
    return spare >= 0


def idle_limit(fraction: int) -> int:
    """Return the pool's cap: HAL_POOL_BYTES, or else a fraction of the usable memory."""
    setting = os.environ.get("HAL_POOL_BYTES", "").strip()
    if (cap := cgroups.parse_count(setting)) is not None:
        return min(cap, usable_memory())
    if setting:
        warnings.warn(
            f"HAL_POOL_BYTES is {setting!r}, but must be a number of bytes: it is ignored",
            RuntimeWarning,
        )
    return usable_memory() // fraction


def _physical_memory() -> int:
    try:
        size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (OSError, ValueError):
        size = 0
    return size if size > 0 else ASSUMED_BYTES


def _limits() -> dict[str, int]:
    return {
        folder: limit
        for folder in cgroups.folders("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        if (limit := cgroups.parse_count(cgroups.read(folder, name)))  # nothing runs under 0
    }


def _table(text: str) -> dict[str, int]:
    return {
        words[0]: number
        for words in map(str.split, text.splitlines())
        if len(words) > 1 and (number := cgroups.parse_count(words[1])) is not None
    }
