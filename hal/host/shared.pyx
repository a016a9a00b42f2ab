"""Memory that other processes can map, as Python objects. See keeper.py for how it is kept."""
cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.errno cimport EINTR, EMFILE, ENFILE, errno
from libc.stdint cimport int64_t, uint16_t, uintptr_t
from libc.string cimport memcpy
from posix.mman cimport madvise

from hal.core.buffer cimport Buffer
from hal.host cimport leases
from hal.host.eviction cimport empty_pool, note_growth
from hal.host.keeper_link cimport ADDRESS_BYTES, SEND, Link, Request, open_link
from hal.host.leases cimport DONE, NEEDS_LINK, NO_MEMORY, Allocation, Lease, Outcome
from hal.host.memory cimport new_block, refuse_allocation, rounded_size
from hal.host.pages cimport page_bytes
from hal.runtime.tuning cimport HEAP_BLOCK_LIMIT, RESERVE_STEP_BYTES

# A keeper may have to be forked from a process that has given up the right to read these two.
import mmap  # no-cython-lint
import os
import resource  # no-cython-lint

from hal.core.errors import FailedPreconditionError, ResourceExhaustedError
from hal.host import capacity as memory_capacity

cnp.import_array()

IMPORTER = os.getpid()  # in the child of a plain os.fork, its parent


# Builds of CPython for an older libc, as conda-forge's are, have no os.memfd_create.
cdef extern from "<sys/mman.h>" nogil:
    enum:
        MFD_CLOEXEC
    int memfd_create(const char* name, unsigned int flags)

cdef enum:
    MADV_POPULATE_WRITE = 23  # older headers lack it

cdef extern from "<fcntl.h>" nogil:
    int fallocate(int descriptor, int mode, int64_t offset, int64_t length)

cdef extern from "<netinet/in.h>" nogil:
    enum:
        AF_INET
        AF_INET6
        SOL_SOCKET
        SO_PEERCRED
    ctypedef unsigned int socklen_t
    struct sockaddr
    struct sockaddr_in6:  # IPv4's has the family and the port in the same places
        int sin6_family
        uint16_t sin6_port
    struct ucred:
        int pid
    int getsockname(int socket, sockaddr* address, socklen_t* length)
    int getpeername(int socket, sockaddr* address, socklen_t* length)
    int getsockopt(int socket, int level, int name, void* value, socklen_t* length)
    uint16_t ntohs(uint16_t)

cdef extern from "numpy/arrayscalars.h":
    ctypedef struct PyVoidScalarObject:
        char* obval
    PyTypeObject PyVoidArrType_Type

cdef extern from "Python.h":
    object PyInstanceMethod_New(object function)


@cython.final
cdef class SharedBlock:
    """Keeps a block of shared memory mapped, and exports its bytes."""

    def __dealloc__(self):
        if self.lease != NULL:
            leases.drop_user(self.lease, True)

    def __getbuffer__(self, Py_buffer* export, int flags):
        PyBuffer_FillInfo(export, self, self.block.data, self.block.capacity, False, flags)

    @property
    def size(self):
        return self.block.capacity

    def send(self, int64_t kind, int64_t number, int64_t parent, int descriptor):
        """Return a handle for claim_block(). The keeper holds the block while it is on its way.

        The arguments describe its channel: see keeper.Keeper.send.
        """
        cdef Lease* lease = self.lease
        if lease == NULL:
            raise FailedPreconditionError("this SharedBlock has no memory")
        cdef int64_t ticket = int.from_bytes(os.urandom(8), "little", signed=True)
        cdef const char* address
        with nogil:
            address = leases.announce(
                lease, Request(SEND, lease.serial, ticket, kind, number, parent), descriptor)
        if address == NULL:
            raise FailedPreconditionError(
                "this shared memory can no longer be sent: its keeper process was killed, or the "
                "descriptor that leads there was closed. Send hal.clone(array, shared=True)")
        return address[:ADDRESS_BYTES], lease.serial, ticket, lease.offset, lease.capacity


cdef SharedBlock hold(SharedBlock holder, Lease* lease):
    """`holder` is made first, so that no failure can lose the lease."""
    holder.lease = lease
    holder.block = new_block(lease.data, lease.capacity, True)
    return holder


def create_memory_file(bytes name):
    """Return the descriptor of a new, empty file in memory."""
    cdef int descriptor = memfd_create(name, MFD_CLOEXEC)
    if descriptor < 0:
        PyErr_SetFromErrno(OSError)
    return descriptor


def describe_socket(int descriptor):
    """Return the ports, as keeper.TCP_SOCKET has them, and the process at the other end, or zeros.

    A socket object would give the program's descriptor the default timeout.
    """
    cdef sockaddr_in6 own, peer
    cdef ucred server
    cdef socklen_t own_length = sizeof(own), peer_length = sizeof(peer), length = sizeof(server)
    if (getsockname(descriptor, <sockaddr*>&own, &own_length) == 0
            and own.sin6_family in (AF_INET, AF_INET6)
            and getpeername(descriptor, <sockaddr*>&peer, &peer_length) == 0):
        return <int64_t>ntohs(peer.sin6_port) << 16 | ntohs(own.sin6_port), 0
    if getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &server, &length) == 0:
        return 0, server.pid
    return 0, 0


cdef int take_connection(Link* link, tuple connection) except -1:
    cdef bytes address = connection[2]
    open_link(link, connection[0], connection[1])
    memcpy(link.address, <char*>address, min(len(address), <Py_ssize_t>ADDRESS_BYTES))
    return 0


cdef int reserve(int file, const Lease* lease, int64_t start, int64_t end,
                 bint populate) except -1:
    """Take a block's pages now, so that running out is an error and not a SIGBUS later.

    fallocate locks the file, so processes take turns at it. Populating does not, and also clears
    and maps the pages, but it needs Linux 5.14 and a file that is long enough.
    """
    cdef int64_t step
    cdef int error
    while start < end:
        step = min(end - start, <int64_t>RESERVE_STEP_BYTES)
        with nogil:
            if populate and madvise(lease.data + start, step, MADV_POPULATE_WRITE) == 0:
                error = 0
            else:
                error = errno if fallocate(file, 0, lease.offset + start, step) != 0 else 0
        if error == 0:
            start += step
        elif error != EINTR:
            raise OSError(error, os.strerror(error))
        PyErr_CheckSignals()
    return 0


cdef bint try_allocating(SharedBlock holder, int64_t size, int64_t capacity, bint may_grow,
                         object connect) except -1:
    cdef Allocation made
    cdef Outcome outcome
    cdef Link link
    # Past the free memory the kernel would not refuse: it would kill a process.
    if may_grow and not memory_capacity.admits(capacity):
        return False
    with nogil:
        outcome = leases.allocate(&made, capacity, may_grow, NULL)
    if outcome == NEEDS_LINK and may_grow:
        file = create_memory_file(b"hal")
        try:
            take_connection(&link, connect(file))
        finally:
            os.close(file)
        with nogil:
            outcome = leases.allocate(&made, capacity, may_grow, &link)
    if outcome != DONE:
        return False
    if made.is_hole:
        with nogil:
            note_growth()
        try:
            last_page = max(size - 1, 0) & -page_bytes()
            reserve(made.file, made.lease, last_page, capacity, populate=False)
            reserve(made.file, made.lease, 0, last_page, populate=True)
        except BaseException:
            leases.drop_user(made.lease, False)
            raise
    hold(holder, made.lease).block.is_zero = made.is_hole
    return True


cdef int refuse_resource(object error, object size) except -1:
    advice = "; see ulimit -n" if error.errno in (EMFILE, ENFILE) else ""
    raise ResourceExhaustedError(
        f"cannot have {size} bytes of shared memory: {error.strerror or error}{advice}") from error


def allocate_block(int64_t size, connect):
    """Return a block of at least `size` bytes, whose pages are reserved.

    `connect` is keeper_connect.connect_to_own.
    """
    cdef int64_t capacity = rounded_size(max(size, page_bytes()))
    if capacity < 0:
        refuse_allocation(size)
    capacity = (capacity + page_bytes() - 1) & -page_bytes()
    cdef SharedBlock holder = SharedBlock.__new__(SharedBlock)
    cdef Lease* lease = leases.reuse_private(capacity)
    if lease != NULL:
        return hold(holder, lease)
    # A warm block needs no free memory. For a small one the check costs less than asking twice.
    if capacity > HEAP_BLOCK_LIMIT and try_allocating(holder, size, capacity, False, connect):
        return holder
    for is_last_try in (False, True):
        try:
            if try_allocating(holder, size, capacity, True, connect):
                return holder
        except OSError as error:
            if is_last_try:
                refuse_resource(error, size)
        with nogil:
            empty_pool()
    refuse_allocation(size)


def claim_block(bytes address, int64_t serial, int64_t ticket, int64_t offset, int64_t capacity,
                connect):
    """Return the block that a handle from SharedBlock.send() stands for.

    `connect` is keeper_connect.connect.
    """
    if len(address) != ADDRESS_BYTES:
        raise FailedPreconditionError("this handle of shared memory is from another version of hal")
    cdef SharedBlock holder = SharedBlock.__new__(SharedBlock)
    cdef const char* name = address
    cdef Lease* lease = NULL
    cdef Outcome outcome
    cdef Link link
    with nogil:
        outcome = leases.claim(&lease, name, serial, ticket, offset, capacity, NULL)
    if outcome == NEEDS_LINK:
        try:
            connection = connect(address)
        except OSError as error:
            refuse_resource(error, capacity)
        if connection is not None:
            take_connection(&link, connection)
            with nogil:
                outcome = leases.claim(&lease, name, serial, ticket, offset, capacity, &link)
    if outcome == DONE:
        return hold(holder, lease)
    if outcome == NO_MEMORY:
        refuse_allocation(capacity)
    raise FailedPreconditionError(
        "the shared memory that was sent is gone: a handle is good once, on one machine, and for "
        "as long as the pipe or socket that it was sent through is open")


cdef const char* address_of(object operand) noexcept:
    """Return where the bytes of an array, a record of one or a host buffer start, or NULL."""
    if cnp.PyArray_Check(operand):
        return <char*>cnp.PyArray_DATA(<cnp.ndarray>operand)
    if isinstance(operand, Buffer):
        return NULL if (<Buffer>operand).off_host else <char*><uintptr_t>(<Buffer>operand).address
    if PyObject_TypeCheck(operand, &PyVoidArrType_Type):
        return (<PyVoidScalarObject*>operand).obval
    return NULL


cdef tuple locate(object operand):
    """Return the block that an operand starts in and the offset there, or None."""
    cdef const char* address = address_of(operand)
    if address == NULL:
        return None
    cdef SharedBlock holder = SharedBlock.__new__(SharedBlock)
    cdef Lease* lease = leases.find_by_address(address)
    return None if lease == NULL else (hold(holder, lease), address - lease.data)


def intercept_shared(reduce, otherwise):
    """Return a pickler's reducer_override method, which calls `reduce` for what is shared.

    It sees every object that is pickled, so it is compiled.
    """
    def reducer_override(pickler, operand):
        found = locate(operand)
        if found is not None:
            return reduce(pickler, operand, found[0], found[1])
        return NotImplemented if otherwise is None else otherwise(pickler, operand)

    return PyInstanceMethod_New(reducer_override)
