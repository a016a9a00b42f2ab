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
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from types import FrameType, MethodType
from typing import Any

from hal.host import keeper, shared

Handle = tuple[bytes, int, int, int, int]

_DUMPS = ForkingPickler.dumps.__code__


def send(block: shared.SharedBlock) -> Handle:
    """Return a handle for the message that is being pickled."""
    kind, number, path = keeper.UNKNOWN, 0, -1
    parent = getattr(multiprocessing.parent_process(), "pid", None) or shared.IMPORTER
    if connection := _find_connection():
        descriptor = connection.fileno()
        status = os.fstat(descriptor)
        try:
            if stat.S_ISFIFO(status.st_mode):
                kind, number = keeper.PIPE, status.st_ino
                path = os.open(f"/proc/self/fd/{descriptor}", os.O_PATH)
            else:
                kind, number = keeper.UNIX_SOCKET, _receiving_end(status.st_ino)
        except OSError:
            if kind != keeper.PIPE:
                number, server = shared.describe_socket(descriptor)
                kind, parent = keeper.TCP_SOCKET if number else keeper.UNWATCHED, server or parent
    elif get_spawning_popen():
        kind = keeper.UNWATCHED
    try:
        return block.send(kind, number, parent, path)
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
    owners: list[Any] = [value.__self__ if type(value) is MethodType else value for value in values]
    found = {
        owner
        for owner in owners
        if issubclass(type(owner), Connection) and owner.writable and not owner.closed
    }
    return found.pop() if len(found) == 1 else None
