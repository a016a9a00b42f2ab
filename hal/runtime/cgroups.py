"""The control groups that limit this process."""

import os

PROCESS_CGROUPS = "/proc/self/cgroup"
CGROUP_ROOT = "/sys/fs/cgroup"


def folders(controller: str) -> list[str]:
    """Return the folders of the process's group and of each one above it, in either version.

    A container may see its own group as the root, so some of them may be missing.
    """
    found = []
    for line in read(PROCESS_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = os.path.join(CGROUP_ROOT, controller) if controllers else CGROUP_ROOT
            parts = [part for part in group.split("/") if part]
            found += [os.path.join(mount, *parts[:depth]) for depth in range(len(parts) + 1)]
    return found


def read(*path: str) -> str:
    """Return the text of one of the kernel's files, or nothing if there is no such file."""
    try:
        with open(os.path.join(*path), errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
