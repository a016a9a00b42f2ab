"""Memory that other processes can map, and that the kernel frees when the last of them is gone.

A segment is a memfd, so it has no name to leave behind. A receiver opens it through the sender's
/proc/PID/fd and holds a shared flock while it uses it, which ends with its life at the latest. The
creator reuses a segment only when no handle is on its way and it can take the exclusive lock.
Both sides keep an idle segment mapped for a while, since mapping costs more than filling it.
"""
cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from libc.errno cimport EINTR, EMFILE, ENFILE, errno
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.unistd cimport close

from hal.core.memory cimport Memory
from hal.host.memory cimport (
    Block, count_idle, current_epoch, empty_pool, page_bytes, refuse_allocation, rounded_size,
    set_sweeper, sweep_later, uncount_idle,
)
from hal.native.sync cimport (
    Atomic, add_seq, load_seq, now, pthread_atfork, replace_seq, store_seq,
)
from hal.runtime.lock cimport Lock, lock, unlock
from hal.runtime.tuning cimport MOST_IDLE_SEGMENTS, RESERVE_STEP_BYTES

import os

from hal.core.errors import FailedPreconditionError, ResourceExhaustedError
from hal.host.capacity import available_memory

cnp.import_array()


cdef extern from "<sys/file.h>" nogil:
    enum:
        LOCK_SH
        LOCK_EX
        LOCK_NB
        LOCK_UN
    int flock(int descriptor, int operation)

# Builds of CPython for an older libc, as conda-forge's are, have no os.memfd_create.
cdef extern from "<sys/mman.h>" nogil:
    enum:
        MFD_CLOEXEC
    int memfd_create(const char* name, unsigned int flags)

cdef extern from "<fcntl.h>" nogil:
    int fallocate(int descriptor, int mode, int64_t offset, int64_t length)

cdef enum:
    SENDERS = 500  # more than this share counters, which can only delay a release


# The first page of a segment.
cdef struct Header:
    Atomic token  # names one use of the segment; changed only under the exclusive flock
    Atomic senders_seen
    Atomic unclaimed[SENDERS]  # handles that each process sent and nobody has opened yet


cdef struct Segment:
    Segment* next
    Header* header
    int64_t capacity  # after the header
    int descriptor
    int64_t users  # SharedBlocks in this process
    int sender  # this process's counter in the header, or -1
    int64_t sent_at
    bint created_here
    bint flocked
    bint reusable  # never inherited; kept, and counted as idle, while it has no users
    int64_t epoch  # when it lost its last user


# Guards the list and its segments. Its holder never needs the GIL.
cdef Lock registry_lock
cdef Segment* segments = NULL
cdef int64_t idle_count = 0


cdef inline char* data_of(const Segment* segment) noexcept nogil:
    return <char*>segment.header + page_bytes()


cdef inline bint is_in_flight(Segment* segment) noexcept nogil:
    return segment.sender >= 0 and load_seq(&segment.header.unclaimed[segment.sender]) > 0


cdef void leave_idle(Segment* segment) noexcept nogil:
    global idle_count
    if segment.users == 0 and segment.reusable:
        idle_count -= 1
        uncount_idle(segment.capacity)


cdef void let_go(Segment* segment) noexcept nogil:
    if segment.flocked:
        flock(segment.descriptor, LOCK_UN)
        segment.flocked = False
        segment.sender = -1  # a reuse would clear the counters


cdef bint pin(Segment* segment, int64_t token) noexcept nogil:
    """Keep another process from reusing its segment, unless it already has."""
    if segment.created_here or segment.flocked:
        return True
    segment.flocked = flock(segment.descriptor, LOCK_SH | LOCK_NB) == 0
    if load_seq(&segment.header.token) != token:
        let_go(segment)
    return segment.flocked


cdef void destroy(Segment* segment) noexcept nogil:
    munmap(segment.header, page_bytes() + segment.capacity)
    close(segment.descriptor)
    free(segment)


cdef bint sweep_segments(int64_t before) noexcept nogil:
    """Close the segments that nothing here needs, and say whether unused ones are left."""
    cdef Segment** link = &segments
    cdef Segment* segment
    cdef Segment* closing = NULL
    cdef bint left = False
    lock(&registry_lock)
    while link[0] != NULL:
        segment = link[0]
        if segment.users or is_in_flight(segment):
            left |= segment.users == 0
            link = &segment.next
        elif segment.reusable and segment.epoch >= before:
            let_go(segment)
            left = True
            link = &segment.next
        else:
            leave_idle(segment)
            link[0] = segment.next
            segment.next = closing
            closing = segment
    unlock(&registry_lock)
    while closing != NULL:
        segment = closing
        closing = segment.next
        destroy(segment)
    return left


cdef void drop_user(Segment* segment) noexcept nogil:
    global idle_count
    lock(&registry_lock)
    segment.users -= 1
    if segment.users == 0 and segment.reusable:
        segment.reusable = idle_count < MOST_IDLE_SEGMENTS and count_idle(segment.capacity)
        idle_count += segment.reusable
        segment.epoch = current_epoch()
    unlock(&registry_lock)
    if sweep_segments(0):
        sweep_later()


cdef Segment* reuse(int64_t capacity, int64_t token) noexcept nogil:
    lock(&registry_lock)
    cdef Segment* segment = segments
    while segment != NULL:
        if (segment.users == 0 and segment.reusable and segment.created_here
                and segment.capacity == capacity and not is_in_flight(segment)
                and flock(segment.descriptor, LOCK_EX | LOCK_NB) == 0):
            memset(segment.header, 0, sizeof(Header))
            store_seq(&segment.header.token, token)
            flock(segment.descriptor, LOCK_UN)
            leave_idle(segment)
            segment.users = 1
            segment.sender = -1
            break
        segment = segment.next
    unlock(&registry_lock)
    return segment


cdef Segment* find_token(int64_t token) noexcept nogil:
    """Add a user to the segment with this token, if it is mapped here. Needs the lock."""
    cdef Segment* segment = segments
    while segment != NULL and not (
            load_seq(&segment.header.token) == token and pin(segment, token)):
        segment = segment.next
    if segment != NULL:
        leave_idle(segment)
        segment.users += 1
    return segment


cdef Segment* map_segment(int descriptor, int64_t capacity) noexcept nogil:
    """Take over the descriptor, unless the result is NULL."""
    cdef Segment* segment = <Segment*>calloc(1, sizeof(Segment))
    if segment == NULL:
        return NULL
    segment.header = <Header*>mmap(NULL, page_bytes() + capacity, PROT_READ | PROT_WRITE,
                                   MAP_SHARED, descriptor, 0)
    if segment.header == MAP_FAILED:
        free(segment)
        return NULL
    segment.capacity = capacity
    segment.descriptor = descriptor
    segment.users = 1
    segment.sender = -1
    segment.reusable = True
    return segment


cdef Segment* enlist(Segment* segment) noexcept nogil:
    """List a segment, or return its twin: overlap is judged by address, so there must be one."""
    global segments
    lock(&registry_lock)
    cdef Segment* twin = find_token(load_seq(&segment.header.token))
    if twin == NULL:
        segment.next = segments
        segments = segment
    unlock(&registry_lock)
    if twin == NULL:
        return segment
    destroy(segment)
    return twin


@cython.final
cdef class SharedBlock:
    """Keeps a segment of shared memory mapped, and exports its bytes."""

    def __dealloc__(self):
        if self.segment != NULL:
            drop_user(self.segment)

    def __getbuffer__(self, Py_buffer* export, int flags):
        PyBuffer_FillInfo(export, self, self.block.data, self.block.capacity, False, flags)

    def send(self):
        """Return a handle for claim(). The segment stays open here until then."""
        cdef Segment* segment = self.segment
        if segment == NULL:
            raise FailedPreconditionError("this SharedBlock has no memory")
        lock(&registry_lock)
        if segment.sender < 0:
            segment.sender = <uint64_t>add_seq(&segment.header.senders_seen, 1) % SENDERS
        add_seq(&segment.header.unclaimed[segment.sender], 1)
        segment.sent_at = now()
        cdef int sender = segment.sender
        unlock(&registry_lock)
        status = os.fstat(segment.descriptor)
        return (load_seq(&segment.header.token), sender, os.getpid(), segment.descriptor,
                (status.st_dev, status.st_ino))


cdef SharedBlock hold(SharedBlock holder, Segment* segment):
    holder.segment = segment
    holder.block = Block(data_of(segment), segment.capacity, is_zero=False, is_shared=True)
    return holder


def create_memory_file(bytes name):
    """Return the descriptor of a new, empty file in memory."""
    cdef int descriptor = memfd_create(name, MFD_CLOEXEC)
    if descriptor < 0:
        PyErr_SetFromErrno(OSError)
    return descriptor


cdef int reserve(int descriptor, int64_t length) except -1:
    cdef int64_t done = 0, step
    cdef int error
    while done < length:
        step = min(length - done, <int64_t>RESERVE_STEP_BYTES)
        with nogil:
            error = errno if fallocate(descriptor, 0, done, step) != 0 else 0
        if error == 0:
            done += step
        elif error != EINTR:
            raise OSError(error, os.strerror(error))
        PyErr_CheckSignals()
    return 0


cdef Segment* create(int64_t capacity, int64_t token) except? NULL:
    # Past the free memory the kernel would not refuse: it would kill a process.
    if capacity > RESERVE_STEP_BYTES and capacity > available_memory():
        return NULL
    cdef Segment* segment = NULL
    cdef int descriptor = create_memory_file(b"hal")
    try:
        reserve(descriptor, page_bytes() + capacity)
        segment = map_segment(descriptor, capacity)
    finally:
        if segment == NULL:
            close(descriptor)
    if segment == NULL:
        return NULL
    segment.created_here = True
    store_seq(&segment.header.token, token)
    return enlist(segment)


cdef int refuse_resource(object error, object size) except -1:
    advice = "; each block needs a descriptor, see ulimit -n" if (
        error.errno in (EMFILE, ENFILE)) else ""
    raise ResourceExhaustedError(
        f"cannot have {size} bytes of shared memory: {error.strerror}{advice}") from error


def allocate_block(int64_t size):
    """Return a block of at least `size` bytes, whose pages are reserved."""
    cdef int64_t capacity = rounded_size(max(size, page_bytes()))
    if capacity < 0:
        refuse_allocation(size)
    cdef int64_t token = int.from_bytes(os.urandom(8), "little", signed=True)
    cdef SharedBlock holder = SharedBlock.__new__(SharedBlock)
    cdef Segment* segment = reuse(capacity, token)
    if segment != NULL:
        return hold(holder, segment)
    for is_last_try in (False, True):
        try:
            segment = create(capacity, token)
        except OSError as error:
            if is_last_try:
                refuse_resource(error, size)
        if segment != NULL:
            hold(holder, segment).block.is_zero = True
            return holder
        with nogil:
            empty_pool()
    refuse_allocation(size)


cdef Segment* open_segment(int64_t token, object path, object identity) except? NULL:
    """Return NULL if `path` no longer leads to that use of that segment."""
    cdef Segment* segment = NULL
    cdef int descriptor
    # The number may since have gone to a pipe or a device, which O_PATH looks at without opening.
    probe = os.open(path, os.O_PATH)
    try:
        status = os.fstat(probe)
        if (status.st_dev, status.st_ino) != identity:
            return NULL
        descriptor = os.open(f"/proc/self/fd/{probe}", os.O_RDWR)
    finally:
        os.close(probe)
    try:
        segment = map_segment(descriptor, status.st_size - page_bytes())
    finally:
        if segment == NULL:
            close(descriptor)
    if segment == NULL:
        refuse_allocation(status.st_size)
    if pin(segment, token):
        return enlist(segment)
    destroy(segment)
    return NULL


def claim(int64_t token, unsigned int sender, process, descriptor, identity):
    """Return the block that a handle from SharedBlock.send() stands for."""
    cdef SharedBlock holder = SharedBlock.__new__(SharedBlock)
    lock(&registry_lock)
    cdef Segment* segment = find_token(token)
    unlock(&registry_lock)
    try:
        if segment == NULL:
            segment = open_segment(token, f"/proc/{process}/fd/{descriptor}", identity)
    except (FileNotFoundError, ProcessLookupError):
        pass
    except PermissionError as error:
        raise FailedPreconditionError(
            f"cannot open the shared memory of process {process}: it has exited, or it runs as "
            "another user or has changed its user") from error
    except OSError as error:
        refuse_resource(error, "more")
    if segment == NULL:
        raise FailedPreconditionError(
            f"the shared memory that process {process} sent is gone: a handle is good once, on "
            "one machine, and its sender must be running when it is received")
    cdef Atomic* unclaimed = &segment.header.unclaimed[sender % SENDERS]
    cdef int64_t count = load_seq(unclaimed)
    while count > 0 and not replace_seq(unclaimed, count, count - 1):
        count = load_seq(unclaimed)
    return hold(holder, segment)


def locate(operand):
    """Return the block that an ndarray or a Memory starts in and the offset there, or None."""
    cdef uintptr_t address = (<Memory>operand).address if isinstance(operand, Memory) else (
        <uintptr_t>cnp.PyArray_DATA(<cnp.ndarray?>operand))
    cdef SharedBlock holder = SharedBlock.__new__(SharedBlock)
    lock(&registry_lock)
    cdef Segment* segment = segments
    while segment != NULL and not (
            segment.users and address - <uintptr_t>data_of(segment) < <uintptr_t>segment.capacity):
        segment = segment.next
    if segment != NULL:
        segment.users += 1
    unlock(&registry_lock)
    if segment == NULL:
        return None
    return hold(holder, segment), address - <uintptr_t>data_of(segment)


def last_unclaimed_send():
    """Return the time.monotonic_ns() of the latest send that is not yet claimed, or None."""
    cdef int64_t latest = -1
    lock(&registry_lock)
    cdef Segment* segment = segments
    while segment != NULL:
        if is_in_flight(segment):
            latest = max(latest, segment.sent_at)
        segment = segment.next
    unlock(&registry_lock)
    return None if latest < 0 else latest


cdef void before_fork() noexcept nogil:
    lock(&registry_lock)


cdef void after_fork_in_parent() noexcept nogil:
    """The child shares this process's flocks, so nothing would tell when it has let go."""
    cdef Segment* segment = segments
    while segment != NULL:
        if segment.users:
            segment.reusable = False
        segment = segment.next
    unlock(&registry_lock)


cdef void after_fork_in_child() noexcept nogil:
    global idle_count
    cdef Segment* segment = segments
    while segment != NULL:
        segment.reusable = False
        segment.sender = -1
        segment = segment.next
    idle_count = 0  # the pool has reset its own count
    unlock(&registry_lock)
    sweep_segments(0)


pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child)
set_sweeper(sweep_segments)
