from libc.stdint cimport int64_t, uint64_t


cdef enum:
    ADDRESS_BYTES = 28  # see keeper_connect.ADDRESS

# The kinds of request, their numbers, and the replies of those that have one. See keeper.Keeper.
cdef enum Kind:
    ALLOCATE = 65  # A: capacity, may_grow -> serial, offset, is_hole, the maker's idle bytes
    CLAIM = 67  # C: serial, ticket -> serial, offset, capacity
    FORK = 70  # F: comes with the child's socket
    CLAIM_HELD = 72  # H: serial, ticket
    IDENTIFY = 73  # I: process
    RELEASE = 82  # R: serial, would_reuse
    SEND = 83  # S: serial, ticket, the channel's kind and number, the sender's parent
    SYNCHRONIZE = 89  # Y -> nothing, once all earlier requests are done

cdef struct Request:
    int64_t kind
    int64_t first, second, third, fourth, fifth

cdef struct Reply:
    int64_t serial, offset, third, fourth

# A connection to a keeper. Its owner serializes all calls.
cdef struct Link:
    int socket, file  # -1 once it is closed
    uint64_t socket_inode, file_inode
    int unread_descriptors  # sent since the last reply
    int child_socket  # during a fork
    char address[ADDRESS_BYTES]

cdef void open_link(Link* link, int socket, int file) noexcept nogil
cdef void close_link(Link* link) noexcept nogil
cdef bint is_open(Link* link) noexcept nogil
# These return false, and close the link, if the keeper has gone. `descriptor` may be -1.
cdef bint tell(Link* link, Request request, int descriptor) noexcept nogil
cdef bint ask(Link* link, Request request, Reply* reply) noexcept nogil
# Has the keeper give this process's holds to a child that is about to be forked.
cdef void prepare_fork(Link* link) noexcept nogil
cdef void finish_fork(Link* link, bint is_child) noexcept nogil


cdef inline Request request(Kind kind, int64_t first, int64_t second) noexcept nogil:
    return Request(kind, first, second, 0, 0, 0)
