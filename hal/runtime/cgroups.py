"""The control groups that limit this process, and a reader for the kernel's files.

Sandboxes and emulators make these files up, so none of them is trusted to be well formed.
"""

import os

PROCESS_CGROUPS = "/proc/self/cgroup"
CGROUP_ROOT = "/sys/fs/cgroup"
MAX_FILE_BYTES = 64 << 10  # ten times the longest file that hal reads


def folders(controller: str) -> list[str]:
    """Return the folders of the process's group and of each one above it, in either version.

    A container may see its own group as the root, so the folders below that may be missing.
    """
    found = []
    for line in read(PROCESS_CGROUPS).split("\n"):
        match line.split(":", 2):
            case [_, controllers, group] if not controllers or controller in controllers.split(","):
                folder = os.path.join(CGROUP_ROOT, controller) if controllers else CGROUP_ROOT
                found.append(folder)
                for part in filter(None, group.split("/")):
                    folder = os.path.join(folder, part)
                    if not os.path.isdir(folder):
                        break
                    found.append(folder)
    return found


def read(*path: str) -> str:
    """Return the text of one of the kernel's files, or nothing if it cannot be read."""
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read(MAX_FILE_BYTES))
    except OSError:
        return ""


def parse_count(text: str) -> int | None:
    """Return the number in a file or a setting, or None unless it is 1 to 20 decimal digits."""
    digits = text.strip()
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 20 else None
