"""Finds the pipe or socket that multiprocessing is pickling for.

A handle keeps its block alive until it is received, or until nobody can read its channel any more.
multiprocessing does not tell a reducer what the channel is, so it is looked for in the caller of
ForkingPickler.dumps. Where that fails, an unreceived handle only keeps its block for longer.
"""

import functools
import multiprocessing
import os
import stat
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from types import FrameType, MethodType
from typing import Any

from hal.host import keeper
from hal.host.shared import SharedBlock

Handle = tuple[bytes, int, int, int, int]

_DUMPS = ForkingPickler.dumps.__code__
_IMPORTER = os.getpid()  # in the child of a plain os.fork, its parent


def send(block: SharedBlock) -> Handle:
    """Return a handle for the message that is being pickled."""
    kind, inode, path = keeper.UNKNOWN, 0, -1
    if connection := _find_connection():
        status = os.fstat(connection.fileno())
        try:
            if stat.S_ISFIFO(status.st_mode):
                kind, inode = keeper.PIPE, status.st_ino
                path = os.open(f"/proc/self/fd/{connection.fileno()}", os.O_PATH)
            else:
                kind = keeper.NETWORK
                kind, inode = keeper.UNIX_SOCKET, _receiving_end(status.st_ino)
        except OSError:
            pass
    try:
        parent = multiprocessing.parent_process()
        return block.send(kind, inode, (parent and parent.pid) or _IMPORTER, path)
    finally:
        if path >= 0:
            os.close(path)


@functools.lru_cache
def _receiving_end(inode: int) -> int:
    if peer := keeper.unix_peer(inode):
        return peer
    raise ConnectionError("not a Unix socket, or one that is yet to be accepted")


def _find_connection() -> "Connection[object, object] | None":
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _DUMPS:
        frame = frame.f_back
    caller = frame and frame.f_back
    if not caller or not caller.f_globals.get("__name__", "").startswith("multiprocessing."):
        return None
    # Connection.send is its method, SimpleQueue.put has it as an attribute, and the thread of a
    # Queue is given its methods.
    variables = caller.f_locals
    values = [*variables.values(), *getattr(variables.get("self"), "__dict__", {}).values()]
    if type(variables) is dict:
        variables.clear()  # before Python 3.13 it is a copy, which would keep the message alive
    owners: list[Any] = [value.__self__ if type(value) is MethodType else value for value in values]
    found = {
        owner
        for owner in owners
        if issubclass(type(owner), Connection) and owner.writable and not owner.closed
    }
    return found.pop() if len(found) == 1 else None
