"""The keeper: the process that keeps shared memory alive for a family of processes.

All blocks are ranges of one sparse memfd, so a client needs two descriptors however many blocks it
has. The keeper knows which clients hold each block and which handles are on their way, and punches
a block out of the file when there are none. A client that dies closes its socket, which ends its
holds. The keeper ends with its last client or handle, and the kernel frees the file.

A new interpreter imports this file by itself while an allocation waits. So it imports nothing of
hal, and only built-in modules: `socket` would double the time that it takes to start.
"""

import _socket as socket
import errno
import mmap
import os
import resource
import select
import stat
import struct
import time

# A request is a kind and five numbers, and a reply is four numbers. Keeper has a method for each
# kind, and keeper_link.pxd has the same letters.
REQUEST, REPLY = struct.Struct("6q"), struct.Struct("4q")
HANDLERS = {
    "A": "allocate",
    "R": "release",
    "S": "send",
    "C": "claim",
    "H": "claim_held",
    "F": "fork",
    "I": "identify",
    "Y": "synchronize",
}
SECRET_BYTES = 16
# What a handle travels through.
PIPE = 1  # known by its inode; an O_PATH descriptor of it comes with the request
UNIX_SOCKET = 2  # known by the inode of the receiving end
TCP_SOCKET = 3  # known by the receiver's port, in the high 16 bits, and the sender's
UNWATCHED = 4  # any other socket, or the arguments of a process that is yet to start
UNKNOWN = 5

POLL_SECONDS = 0.25
# How long a handle outlives its channel: it may have been read, and not yet unpickled.
GRACE_SECONDS, RUNNING_SENDER_GRACE_SECONDS, LONG_GRACE_SECONDS = 1, 10, 60
PUNCH_STEP_BYTES = 2 << 20


def peer_credentials(connection: socket.socket) -> tuple[int, int]:
    """Return the process and the user at the other end."""
    process, user, _ = struct.unpack(
        "iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return process, user


def unix_peer(inode: int) -> int | None:
    """Return the inode of a Unix socket's other end, 0 if it has none, or None if it is closed.

    See sock_diag(7).
    """
    sock_diag, by_family, is_request, show_peer, peer_attribute = 4, 20, 1, 4, 2
    request = struct.pack("BxxxiIIii", socket.AF_UNIX, -1, inode, show_peer, -1, -1)
    kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, sock_diag)
    try:
        kernel.send(struct.pack("IHHII", 16 + len(request), by_family, is_request, 0, 0) + request)
        reply = kernel.recv(256)
    finally:
        kernel.close()
    if struct.unpack_from("H", reply, 4)[0] != by_family:
        if (error := -struct.unpack_from("i", reply, 16)[0]) == errno.ENOENT:
            return None
        raise OSError(error, os.strerror(error))
    _, attribute, peer = struct.unpack_from("HHI", reply, 32)
    return int(peer) if attribute == peer_attribute else 0


def pipe_has_reader(path_descriptor: int) -> bool:
    """Be a writer for a moment: one that stayed would keep the readers from seeing the end."""
    if not stat.S_ISFIFO(os.fstat(path_descriptor).st_mode):
        raise OSError("not a pipe")  # the keeper may have more rights than its client
    writer = os.open(f"/proc/self/fd/{path_descriptor}", os.O_WRONLY | os.O_NONBLOCK)
    try:
        poll = select.poll()
        poll.register(writer, select.POLLERR)
        return not poll.poll(0)
    finally:
        os.close(writer)


def tcp_has_reader(ports: int) -> bool:
    """Look for the receiving end on this machine, as ESTABLISHED or CLOSE_WAIT. See proc_net(5)."""
    wanted = b"%04X" % (ports >> 16), b"%04X" % (ports & 0xFFFF)
    for path in "/proc/net/tcp", "/proc/net/tcp6":
        with open(path, "rb") as table:
            for _, local, remote, state, *_ in map(bytes.split, table):
                if (local[-4:], remote[-4:]) == wanted and state in (b"01", b"08"):
                    return True
    return False


def is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


class SparseFile:
    """Gives out ranges of a file, and punches them out again in steps, between requests."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.end = 0  # of the ranges that have been given out
        self.holes: dict[int, list[int]] = {}  # the offsets of punched ranges, by capacity
        self.unpunched: list[tuple[int, int, int]] = []  # offset, capacity, bytes left to punch

    def take(self, capacity: int) -> int:
        """Return the offset of a range that reads as zeros."""
        self.punch_all()  # before anyone takes more memory
        if holes := self.holes.get(capacity):
            return holes.pop()
        self.end += capacity
        return self.end - capacity

    def free(self, offset: int, capacity: int) -> None:
        in_file = min(capacity, max(os.fstat(self.descriptor).st_size - offset, 0))
        self.unpunched.append((offset, capacity, in_file))

    def punch_all(self) -> None:
        while self.unpunched:
            self.punch_some()

    def punch_some(self) -> None:
        offset, capacity, length = self.unpunched.pop()
        if length:
            start = (length - 1) // PUNCH_STEP_BYTES * PUNCH_STEP_BYTES
            try:
                with mmap.mmap(self.descriptor, length - start, offset=offset + start) as part:
                    part.madvise(mmap.MADV_REMOVE)
            except OSError:
                return  # it may not be zeros, so it is not given out again
            self.unpunched.append((offset, capacity, start))
        elif offset + capacity == self.end:
            self.end = offset
        else:
            self.holes.setdefault(capacity, []).append(offset)


class Client:
    def __init__(self, connection: socket.socket | None, process: int) -> None:
        self.connection = connection  # None once it is closed
        self.process = process
        self.is_own_user = self.is_admitted = False
        self.holds: set[Block] = set()
        # Blocks that it made and would reuse, which nobody else needs: by capacity, oldest first.
        self.idle: dict[int, dict[Block, None]] = {}
        self.idle_bytes = 0


class Block:
    __slots__ = ("capacity", "early", "maker", "offset", "serial", "tickets")

    def __init__(self, offset: int, capacity: int, maker: Client) -> None:
        self.offset, self.capacity = offset, capacity
        self.serial = 0  # names one use of the range
        self.maker: Client | None = maker  # None once it has no wish to reuse the block
        self.tickets: dict[int, Channel] = {}  # one for each handle that is on its way
        self.early: tuple[int, ...] = ()  # tickets whose receiver was heard before their sender


class Channel:
    """What some handles are travelling through. They are dropped once nobody can read it."""

    def __init__(self, kind: int, number: int) -> None:
        self.kind, self.number = kind, number
        self.descriptor = -1
        self.tickets: dict[int, Block] = {}
        self.senders: set[Client] = set()
        self.parents: set[int] = set()  # the senders' parents, or the server that listens
        self.closed_at: float | None = None

    def is_open(self) -> bool:
        """A channel that cannot be watched counts as open while a sender or its parent runs."""
        try:
            if self.kind == PIPE:
                return pipe_has_reader(self.descriptor)
            if self.kind == UNIX_SOCKET:
                return unix_peer(self.number) is not None
            if self.kind == TCP_SOCKET and (
                self.has_running_sender() or tcp_has_reader(self.number)
            ):
                return True
        except OSError:
            pass
        return self.has_running_sender() or any(map(is_running, self.parents))

    def has_running_sender(self) -> bool:
        return any(sender.connection is not None for sender in self.senders)

    def has_expired(self, now: float) -> bool:
        if self.is_open():
            self.closed_at = None
            return False
        if self.closed_at is None:
            self.closed_at = now
        grace = RUNNING_SENDER_GRACE_SECONDS if self.has_running_sender() else GRACE_SECONDS
        if self.kind in (TCP_SOCKET, UNWATCHED):
            grace = LONG_GRACE_SECONDS
        return now - self.closed_at >= grace


class Keeper:
    def __init__(self, listener: socket.socket, file: int) -> None:
        self.listener, self.file = listener, SparseFile(file)
        self.secret = os.urandom(SECRET_BYTES)
        self.events = select.epoll()
        self.events.register(listener, select.EPOLLIN)
        self.connected: dict[int, Client] = {}  # by descriptor
        self.holders: set[Client] = set()  # those, and the ones that may still have mappings
        self.blocks: dict[int, Block] = {}  # by serial
        self.last_serial = 0
        self.unsettled: list[Block] = []  # let go of by a process that ended, or a closed channel
        self.channels: dict[tuple[int, int], Channel] = {}
        self.descriptor: int | None = None  # the one that came with the present request

    def run(self) -> None:
        poll_at = 0.0
        while True:
            must_poll = self.channels or len(self.holders) > len(self.connected)
            patience = 0 if self.file.unpunched else POLL_SECONDS if must_poll else None
            for descriptor, _ in self.events.poll(patience):
                if descriptor == self.listener.fileno():
                    self.accept()
                else:
                    self.serve(self.connected[descriptor])
            # Anyone can connect, so another user counts only once it has shown the secret.
            has_clients = any(
                each.is_admitted or each.is_own_user for each in self.connected.values()
            )
            if (now := time.monotonic()) >= poll_at or not has_clients:
                poll_at = now + POLL_SECONDS
                self.poll(now)
                if not has_clients and not self.channels:
                    return  # the kernel frees the rest, with the last mapping
            while self.unsettled:
                self.settle(self.unsettled.pop())
            if self.file.unpunched:
                self.file.punch_some()

    def accept(self) -> None:
        try:
            connection = socket.socket(fileno=self.listener._accept()[0])  # type: ignore[attr-defined]
        except OSError:
            time.sleep(0.01)  # out of descriptors, until a client leaves
        else:
            process, user = peer_credentials(connection)
            self.add_client(connection, process).is_own_user = user == os.geteuid()

    def add_client(self, connection: socket.socket | None, process: int) -> Client:
        client = Client(connection, process)
        self.holders.add(client)
        if connection is not None:
            connection.setblocking(False)
            self.connected[connection.fileno()] = client
            self.events.register(connection, select.EPOLLIN)
        return client

    def serve(self, client: Client) -> None:
        connection = client.connection
        assert connection is not None
        try:
            request, rights, _, _ = connection.recvmsg(REQUEST.size, socket.CMSG_LEN(4))
        except OSError:
            request, rights = b"", []
        self.descriptor = struct.unpack("i", rights[0][2])[0] if rights else None
        try:
            if not request:
                self.disconnect(client)
            elif not client.is_admitted:
                self.admit(client, connection, request)
            else:
                kind, *numbers = REQUEST.unpack(request)
                if reply := getattr(self, HANDLERS[chr(kind)])(client, *numbers):
                    connection.send(REPLY.pack(*reply))
        except ConnectionError:
            pass  # it has died, which the next read will show
        if self.descriptor is not None:
            os.close(self.descriptor)

    def admit(self, client: Client, connection: socket.socket, secret: bytes) -> None:
        """Let in this user's processes, and those of others that have been sent a handle."""
        if secret == self.secret or (client.is_own_user and not any(secret)):
            client.is_admitted = True
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", self.file.descriptor)
            try:
                connection.sendmsg([self.secret], [rights])
            except OSError:  # this user has too many descriptors in flight, as the client will say
                connection.send(self.secret)
        else:
            self.disconnect(client)

    def allocate(self, client: Client, capacity: int, may_grow: int, *_: int) -> tuple[int, ...]:
        """Reply with the serial or 0, the offset, whether it is a hole, and `idle_bytes`."""
        if idle := client.idle.get(capacity):
            block = next(reversed(idle))
            self.leave_idle(block)
            del self.blocks[block.serial]
            block.early, is_hole = (), False
        elif may_grow:
            block, is_hole = Block(self.file.take(capacity), capacity, client), True
        else:
            return 0, 0, 0, 0
        self.last_serial = block.serial = self.last_serial + 1
        self.blocks[block.serial] = block
        client.holds.add(block)
        return block.serial, block.offset, is_hole, client.idle_bytes

    def release(self, client: Client, serial: int, would_reuse: int, *_: int) -> None:
        if block := self.blocks.get(serial):
            client.holds.discard(block)
            if block.maker is client and not would_reuse:
                self.leave_idle(block)
                block.maker = None
            self.settle(block)

    def send(
        self, client: Client, serial: int, ticket: int, kind: int, number: int, parent: int
    ) -> None:
        block = self.blocks[serial]
        if ticket in block.early:
            block.early = tuple(other for other in block.early if other != ticket)
            return
        number = number or parent
        channel = self.channels.get((kind, number))
        if channel is None:
            channel = self.channels[kind, number] = Channel(kind, number)
        if channel.descriptor < 0 and self.descriptor is not None:
            channel.descriptor, self.descriptor = self.descriptor, None
        channel.senders.add(client)
        channel.parents.add(parent)
        channel.tickets[ticket], block.tickets[ticket] = block, channel

    def claim(self, client: Client, serial: int, ticket: int, *_: int) -> tuple[int, ...]:
        """Reply with the serial, or 0 if that use of the block is over, and where the block is."""
        block = self.blocks.get(serial)
        if block is None:
            return 0, 0, 0, 0
        self.leave_idle(block)
        client.holds.add(block)
        if channel := block.tickets.pop(ticket, None):
            del channel.tickets[ticket]
            if not channel.tickets:
                self.close_channel(channel)
        elif ticket not in block.early:
            block.early += (ticket,)
        return serial, block.offset, block.capacity, 0

    def claim_held(self, client: Client, serial: int, ticket: int, *_: int) -> None:
        self.claim(client, serial, ticket)

    def fork(self, client: Client, *_: int) -> None:
        """A child inherits every hold. Without a socket of its own, it holds them for good."""
        connection = None if self.descriptor is None else socket.socket(fileno=self.descriptor)
        self.descriptor = None
        child = self.add_client(connection, 0)
        child.is_admitted, child.holds = True, client.holds.copy()

    def identify(self, client: Client, process: int, *_: int) -> None:
        client.process = process

    def synchronize(self, client: Client, *_: int) -> tuple[int, ...]:
        self.file.punch_all()
        return 0, 0, 0, 0

    def disconnect(self, client: Client) -> None:
        assert client.connection is not None
        del self.connected[client.connection.fileno()]
        self.events.unregister(client.connection)
        client.connection.close()
        client.connection = None
        for block in [block for idle in client.idle.values() for block in idle]:
            self.leave_idle(block)
            self.free(block)
        if not client.holds or not self.is_mapped_by(client.process):
            self.drop_holds(client)

    def is_mapped_by(self, process: int) -> bool:
        """A process that closes all its descriptors, as a daemon does, keeps its mappings."""
        try:
            with open(f"/proc/{process}/maps", "rb") as maps:
                inode = b" %d " % os.fstat(self.file.descriptor).st_ino
                return any(inode in line and b"/memfd:" in line for line in maps)
        except OSError:
            return False

    def drop_holds(self, client: Client) -> None:
        self.holders.remove(client)
        unheld, client.holds = client.holds, set()
        for other in self.holders:
            unheld = unheld - other.holds
        self.unsettled += unheld

    def poll(self, now: float) -> None:
        for client in [client for client in self.holders if client.connection is None]:
            if client.process and not self.is_mapped_by(client.process):
                self.drop_holds(client)
        for channel in [channel for channel in self.channels.values() if channel.has_expired(now)]:
            self.close_channel(channel)
            for ticket, block in channel.tickets.items():
                del block.tickets[ticket]
                self.unsettled.append(block)

    def close_channel(self, channel: Channel) -> None:
        del self.channels[channel.kind, channel.number]
        if channel.descriptor >= 0:
            os.close(channel.descriptor)

    def settle(self, block: Block) -> None:
        """If nobody needs the block, keep its pages for its maker or else free them."""
        if block.serial not in self.blocks or block.tickets:
            return
        if any(block in client.holds for client in self.holders):
            return
        if block.maker is None or block.maker.connection is None:
            self.free(block)
        elif block not in (idle := block.maker.idle.setdefault(block.capacity, {})):
            idle[block] = None
            block.maker.idle_bytes += block.capacity

    def leave_idle(self, block: Block) -> None:
        if block.maker is not None and block in block.maker.idle.get(block.capacity, ()):
            del block.maker.idle[block.capacity][block]
            block.maker.idle_bytes -= block.capacity

    def free(self, block: Block) -> None:
        del self.blocks[block.serial]
        self.file.free(block.offset, block.capacity)


def close_all_but(*kept: int) -> None:
    """A pipe of the program's that stayed open here would keep its reader waiting."""
    try:
        descriptors = [int(name) for name in os.listdir("/proc/self/fd")]
    except OSError:
        descriptors = list(range(os.sysconf("SC_OPEN_MAX")))
    for descriptor in descriptors:
        if descriptor not in kept:
            os.closerange(descriptor, descriptor + 1)  # it need not be open


def main(listener: int, file: int) -> None:
    """Serve from a grandchild of the starter, which then has no child to wait for."""
    close_all_but(listener, file)
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    listening = socket.socket(fileno=listener)
    try:
        Keeper(listening, file).run()
    finally:
        listening.shutdown(socket.SHUT_RDWR)  # a fork of the starter may have a copy
        os._exit(0)  # with no traceback, since descriptor 2 may be a client's
