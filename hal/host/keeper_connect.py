"""Connects to a keeper of shared memory, and starts one if this family of processes has none."""

import contextlib
import errno
import gc
import multiprocessing
import os
import posix  # gevent replaces the functions of `os` with ones that only the main thread can call
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from importlib.util import source_hash

from hal.host import keeper

# A keeper's name, its user and the secret that admits other users. Each handle carries one.
ADDRESS = struct.Struct(f"=8sI{keeper.SECRET_BYTES}s")
FAMILY_NAME_ATTEMPTS = 5
ANSWER_SECONDS = 60

# The socket, the memfd and the address. Whoever receives one owns both descriptors.
Connection = tuple[int, int, bytes]


def connect(address: bytes) -> Connection | None:
    """Connect to the keeper that a handle names, or return None if it has ended."""
    name, user, secret = ADDRESS.unpack(address)
    with _new_socket() as connection, contextlib.suppress(ConnectionError):
        connection.connect(_path(name))
        return _greet(connection, name, user, secret)
    return None


def connect_to_own(file: int) -> Connection:
    """Connect to the keeper of this process's family. If it must be started, it gets `file`."""
    user = os.geteuid()
    # multiprocessing gives all of a program's processes one key. This hash, of 8 bytes, is built
    # in: a process that has changed its user may be unable to import another.
    family = source_hash(bytes(multiprocessing.current_process().authkey) + b"%d" % user)
    starters = [_fork, _spawn] if _is_interpreter(sys.executable) else [_fork]

    def start(listener: int) -> None:
        """Only an answer shows that a start worked: the program may take the exit status."""
        (starters.pop() if len(starters) > 1 else starters[0])(listener, file)

    # Any keeper will do, so a name that cannot be had costs only one more process.
    for name in [family] * FAMILY_NAME_ATTEMPTS + [os.urandom(8)]:
        with _new_socket() as connection, contextlib.suppress(ConnectionError):
            _start_or_join(connection, name, start)
            return _greet(connection, name, user, bytes(keeper.SECRET_BYTES))
        time.sleep(0.001)  # it was just starting, or just ending
    raise ConnectionError(0, "the process that keeps it does not start")


def _path(name: bytes) -> str:
    return f"\0hal-{name.hex()}"  # abstract, so nothing is left behind


def _new_socket() -> socket.socket:
    new = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    new.setblocking(True)  # whatever the default timeout, so that `connect` waits for its turn
    return new


def _greet(connection: socket.socket, name: bytes, user: int, secret: bytes) -> Connection:
    if keeper.peer_credentials(connection)[1] != user:
        raise ConnectionRefusedError("another user has the name")
    connection.settimeout(ANSWER_SECONDS)
    connection.send(secret, socket.MSG_NOSIGNAL)
    secret, rights, _, _ = connection.recvmsg(
        keeper.SECRET_BYTES, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC
    )
    if not secret:
        raise ConnectionResetError("the keeper has ended")
    if not rights:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    (file,) = struct.unpack("i", rights[0][2])
    os.set_blocking(connection.fileno(), True)
    return connection.detach(), file, ADDRESS.pack(name, user, secret)


def _start_or_join(connection: socket.socket, name: bytes, start: Callable[[int], None]) -> None:
    with _new_socket() as listener:
        try:
            listener.bind(_path(name))
        except OSError:
            connection.connect(_path(name))
            return
        listener.listen(socket.SOMAXCONN)
        connection.connect(_path(name))  # first, since a keeper without clients ends
        # The keeper inherits the mask: a program that stops on a signal still needs its memory.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            start(listener.fileno())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _is_interpreter(executable: str | None) -> bool:
    """In a program that is frozen or that embeds Python, sys.executable is that program."""
    return "python" in os.path.basename(executable or "") and not getattr(sys, "frozen", False)


def _spawn(listener: int, file: int) -> None:
    """Start a keeper in a new interpreter, which shares none of this process's memory.

    `subprocess` would wait for the end of a pipe that another thread's fork may have copied.
    """
    first = max(listener, file, 2) + 1
    actions: list[tuple[object, ...]] = [
        (os.POSIX_SPAWN_DUP2, listener, first),
        (os.POSIX_SPAWN_DUP2, file, first + 1),
        *((os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)),
    ]
    source = f"import sys; sys.path += sys.argv[1:]; import keeper; keeper.main{first, first + 1}"
    command = [sys.executable, "-ISB", "-c", source, os.path.dirname(keeper.__file__)]
    with contextlib.suppress(OSError):
        child = posix.posix_spawnp(sys.executable, command, os.environ, file_actions=actions)
        posix.waitpid(child, 0)


def _fork(listener: int, file: int) -> None:
    """Start a keeper where no interpreter can be run, as after dropping privileges."""
    if child := posix.fork():
        with contextlib.suppress(ChildProcessError):
            posix.waitpid(child, 0)
        return
    try:
        gc.freeze()  # no finalizer of the program may run here
        keeper.main(listener, file)
    finally:
        os._exit(0)
