"""Connects to a keeper of shared memory, and starts one if this family of processes has none."""

import contextlib
import errno
import gc
import multiprocessing
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import time

from hal.host import keeper

# A keeper's name, its user and the secret that admits other users. Each handle carries one.
ADDRESS = struct.Struct(f"=8sI{keeper.SECRET_BYTES}s")
FAMILY_NAME_ATTEMPTS = 5
ANSWER_SECONDS = 60
# A program that is shutting down on one of these still needs its memory.
IGNORED_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE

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
    # multiprocessing gives all of a program's processes one key. Seeding hashes it.
    family = random.Random(bytes(multiprocessing.current_process().authkey) + b"%d" % user)
    # Any keeper will do, so a name that cannot be had costs only one more process.
    for name in [family.randbytes(8)] * FAMILY_NAME_ATTEMPTS + [os.urandom(8)]:
        with _new_socket() as connection, contextlib.suppress(ConnectionError):
            _start_or_join(connection, name, file)
            return _greet(connection, name, user, bytes(keeper.SECRET_BYTES))
        time.sleep(0.001)  # it was just starting, or just ending
    raise ConnectionError(0, "the process that keeps it does not start")


def _path(name: bytes) -> str:
    return f"\0hal-{name.hex()}"  # abstract, so nothing is left behind


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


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


def _start_or_join(connection: socket.socket, name: bytes, file: int) -> None:
    with _new_socket() as listener:
        try:
            listener.bind(_path(name))
        except OSError:
            connection.connect(_path(name))
            return
        listener.listen(socket.SOMAXCONN)
        connection.connect(_path(name))  # first, since a keeper without clients ends
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, IGNORED_SIGNALS)  # the keeper inherits it
        try:
            if not _spawn(listener.fileno(), file):
                _fork(listener.fileno(), file)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _spawn(listener: int, file: int) -> bool:
    """Start a keeper in a new interpreter, which shares none of this process's memory."""
    if getattr(sys, "frozen", False) or not sys.executable:
        return False
    source = f"import sys; sys.path += sys.argv[1:]; import keeper; keeper.main({listener}, {file})"
    command = [sys.executable, "-ISB", "-c", source, os.path.dirname(keeper.__file__)]
    null = subprocess.DEVNULL
    try:
        return not subprocess.call(
            command, stdin=null, stdout=null, stderr=null, pass_fds=(listener, file)
        )
    except OSError:
        return False


def _fork(listener: int, file: int) -> None:
    """Start a keeper where no interpreter can be run, as after dropping privileges."""
    if child := os.fork():
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
        return
    try:
        gc.freeze()  # no finalizer of the program may run here
        signal.set_wakeup_fd(-1)
        low, high = sorted((listener, file))
        for first, last in (0, low), (low + 1, high), (high + 1, os.sysconf("SC_OPEN_MAX")):
            os.closerange(first, last)
        keeper.main(listener, file)
    finally:
        os._exit(0)
