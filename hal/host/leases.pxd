from libc.stdint cimport int64_t

from hal.host.keeper_link cimport Link, Request


cdef struct Store
cdef struct Mapping

# This process's use of one block of shared memory. `data`, `offset` and `capacity` never change,
# and `serial` does not while it has users. A lock guards the rest.
cdef struct Lease:
    char* data
    int64_t offset, capacity  # in the keeper's file
    int64_t serial
    Mapping* mapping
    int64_t users
    bint is_counted  # among the bytes that the pool holds
    int64_t made_in  # the generation of forks of the process that made it, or -1
    int64_t private_since  # the count of forks when it was made, or -1 once it has been sent
    bint is_held  # while it is idle: nobody else has seen it, and the keeper thinks it is in use
    int64_t epoch  # when it became idle

cdef enum Outcome:
    DONE
    ABSENT  # no idle block, or a handle's block is gone
    NEEDS_LINK  # call again with a new connection
    NO_MEMORY

# What a new lease's caller must do.
cdef struct Allocation:
    Lease* lease
    bint is_hole  # its pages are yet to be reserved
    int file  # open for as long as the lease has a user, unless the keeper dies

# Any thread may call these, without the GIL. Those that return a lease add a user to it.
# `link` is NULL or a new connection, which the call takes over.
cdef Lease* reuse_private(int64_t capacity) noexcept nogil
cdef Outcome allocate(Allocation* result, int64_t capacity, bint may_grow,
                      Link* link) noexcept nogil
cdef Outcome claim(Lease** result, const char* address, int64_t serial, int64_t ticket,
                   int64_t offset, int64_t capacity, Link* link) noexcept nogil
cdef Lease* find_by_address(const char* data) noexcept nogil
# Returns the keeper's address, or NULL if it cannot be reached.
cdef const char* announce(Lease* lease, Request send, int descriptor) noexcept nogil
cdef void drop_user(Lease* lease, bint may_keep) noexcept nogil
