"""Requests to a keeper of shared memory. They need no GIL, so any thread can release a block."""
from libc.errno cimport EINTR, errno
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset
from posix.fcntl cimport fcntl
from posix.stat cimport fstat, struct_stat
from posix.uio cimport iovec
from posix.unistd cimport close, getpid


cdef extern from "<sys/socket.h>" nogil:
    enum:
        AF_UNIX
        SOCK_SEQPACKET
        SOCK_CLOEXEC
        SOL_SOCKET
        SCM_RIGHTS
        MSG_NOSIGNAL

    struct cmsghdr:
        size_t cmsg_len
        int cmsg_level, cmsg_type

    struct msghdr:
        iovec* msg_iov
        size_t msg_iovlen
        void* msg_control
        size_t msg_controllen

    size_t CMSG_LEN(size_t)
    size_t CMSG_SPACE(size_t)
    unsigned char* CMSG_DATA(cmsghdr*)
    int socketpair(int domain, int kind, int protocol, int* pair)
    ssize_t sendmsg(int socket, const msghdr* message, int flags)
    ssize_t recv(int socket, void* data, size_t length, int flags)


cdef extern from "<fcntl.h>":
    enum:
        F_DUPFD_CLOEXEC

cdef enum:
    STANDARD_STREAMS = 3
    # All of a user's processes together may have only RLIMIT_NOFILE descriptors in flight.
    MAX_UNREAD_DESCRIPTORS = 8


cdef int above_standard_streams(int descriptor) noexcept nogil:
    """In the place of a stream that the program has closed, it would get what is printed."""
    cdef int moved = -1
    if 0 <= descriptor < STANDARD_STREAMS:
        moved = fcntl(descriptor, F_DUPFD_CLOEXEC, <int>STANDARD_STREAMS)
    if moved < 0:
        return descriptor
    close(descriptor)
    return moved


cdef uint64_t inode_of(int descriptor) noexcept nogil:
    cdef struct_stat status
    return status.st_ino if fstat(descriptor, &status) == 0 else 0


cdef void open_link(Link* link, int socket, int file) noexcept nogil:
    link.socket, link.file = above_standard_streams(socket), above_standard_streams(file)
    link.socket_inode, link.file_inode = inode_of(link.socket), inode_of(link.file)
    link.unread_descriptors, link.child_socket = 0, -1


cdef void close_link(Link* link) noexcept nogil:
    if link.socket >= 0 and inode_of(link.socket) == link.socket_inode:
        close(link.socket)
    if link.file >= 0 and inode_of(link.file) == link.file_inode:
        close(link.file)
    link.socket = link.file = -1


cdef bint is_open(Link* link) noexcept nogil:
    """A daemon closes all descriptors, and their numbers may since have gone to other files."""
    if link.socket >= 0 and inode_of(link.socket) != link.socket_inode:
        close_link(link)
    return link.socket >= 0


cdef bint send_request(int socket, Request* request, int descriptor) noexcept nogil:
    cdef iovec part = iovec(request, sizeof(Request))
    cdef msghdr message
    cdef cmsghdr control[2]  # a header, and room for its data
    memset(&message, 0, sizeof(message))
    message.msg_iov, message.msg_iovlen = &part, 1
    if descriptor >= 0:
        memset(control, 0, sizeof(control))
        control[0].cmsg_len = CMSG_LEN(sizeof(int))
        control[0].cmsg_level, control[0].cmsg_type = SOL_SOCKET, SCM_RIGHTS
        memcpy(CMSG_DATA(control), &descriptor, sizeof(int))
        message.msg_control, message.msg_controllen = <void*>control, CMSG_SPACE(sizeof(int))
    while sendmsg(socket, &message, MSG_NOSIGNAL) < 0:
        if errno != EINTR:
            return False
    return True


cdef bint tell(Link* link, Request request, int descriptor) noexcept nogil:
    cdef Reply reply
    if descriptor >= 0:
        if link.unread_descriptors == MAX_UNREAD_DESCRIPTORS:
            ask(link, Request(CLAIM, 0, 0, 0, 0, 0), &reply)  # of no block: only the reply matters
        link.unread_descriptors += 1
    # The kernel may still refuse a descriptor, and the keeper can do without any of them.
    if is_open(link) and (send_request(link.socket, &request, descriptor)
                          or send_request(link.socket, &request, -1)):
        return True
    close_link(link)
    return False


cdef bint ask(Link* link, Request request, Reply* reply) noexcept nogil:
    cdef ssize_t length
    if tell(link, request, -1):
        length = recv(link.socket, reply, sizeof(Reply), 0)
        while length < 0 and errno == EINTR:
            length = recv(link.socket, reply, sizeof(Reply), 0)
        if length == sizeof(Reply):
            link.unread_descriptors = 0
            return True
    close_link(link)
    return False


cdef void prepare_fork(Link* link) noexcept nogil:
    cdef int pair[2]
    if socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0:
        pair[0] = pair[1] = -1
    tell(link, request(FORK, 0, 0), pair[1])
    close(pair[1])
    link.child_socket = pair[0]


cdef void finish_fork(Link* link, bint is_child) noexcept nogil:
    cdef int child_socket = link.child_socket
    link.child_socket = -1
    if is_child and child_socket >= 0 and is_open(link) and inode_of(link.file) == link.file_inode:
        close(link.socket)
        open_link(link, child_socket, link.file)
        tell(link, request(IDENTIFY, getpid(), 0), -1)
        return
    if child_socket >= 0:
        close(child_socket)
    if is_child:
        close_link(link)
