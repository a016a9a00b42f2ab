"""How much memory this process may use, and so how much the pool may keep idle."""

import os


def cgroup_limits(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> list[int]:
    """Return the memory limits of the process's control group and of those above it."""
    limits = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = (
            (f"{root}/memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        )
        parts = group.rstrip("/").split("/")
        for depth in range(1, len(parts) + 1):
            text = _read(f"{mount}{'/'.join(parts[:depth])}/{name}").strip()
            if text.isdecimal():
                limits.append(int(text))
    return limits


def usable_memory() -> int:
    """Return the bytes of the machine's memory, or of the process's share if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_limits()])


def idle_limit(fraction: int) -> int:
    """Return the pool's cap: HAL_POOL_BYTES, or else a fraction of the usable memory."""
    setting = os.environ.get("HAL_POOL_BYTES", "").strip()
    if not setting:
        return usable_memory() // fraction
    if not setting.isdecimal():
        raise ValueError(f"HAL_POOL_BYTES must be a number of bytes, not {setting!r}")
    return min(int(setting), usable_memory())


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
