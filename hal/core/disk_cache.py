"""Compiled code on disk. A cache only saves time, so a folder that cannot be used is no error."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

MOST_FILES = 1024  # in a section; past this, the least recently used go
_SUFFIX = ".cached"


class CacheFile:
    """The file for one key. It starts with a digest of the key and the data, which will be run."""

    def __init__(self, section: str, key: bytes) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hal")
        folder = os.environ.get("HAL_CACHE_DIR", default)  # set and empty turns the cache off
        self._key = hashlib.sha256(key).digest()
        self.path = Path(folder, section, self._key.hex() + _SUFFIX) if folder else None

    def _digest(self, data: bytes) -> bytes:
        return hashlib.sha256(self._key + data).digest()

    def read(self) -> bytes:
        """Return the data, or nothing if the file is missing, damaged or another key's."""
        stored = b""
        if self.path is not None:
            with contextlib.suppress(OSError):
                stored = self.path.read_bytes()
                os.utime(self.path)
        digest, data = stored[: len(self._key)], stored[len(self._key) :]
        return data if digest == self._digest(data) else b""

    def write(self, data: bytes) -> None:
        """Replace the file in one step, so that no reader or other writer meets a part of it."""
        if self.path is None:
            return
        folder = self.path.parent
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(dir=folder, suffix=_SUFFIX)
            with os.fdopen(descriptor, "wb") as file:
                file.write(self._digest(data) + data)
            os.replace(name, self.path)
            files = list(folder.glob("*" + _SUFFIX))
            if len(files) > MOST_FILES:
                for path in sorted(files, key=os.path.getmtime)[:-MOST_FILES]:
                    path.unlink()
