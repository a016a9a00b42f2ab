cimport cython
from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport IN_SLOT, Access, Command, slot_index
from hal.core.plan cimport Chain, Home


cdef struct Life:
    int64_t size  # 0 for a slot that the user binds
    int64_t birth  # the command that makes it
    int64_t uses  # by the commands that are in no step yet
    int64_t chain  # the first command of the chain that made it, else -1
    int64_t chain_uses  # by that chain
    int64_t itemsize  # in that chain
    int64_t offset  # -1 until it has a home
    bint in_tile


# Hands out offsets, and again once they are given back.
@cython.final
cdef class Shelf:
    cdef dict unused  # by size
    cdef int64_t top
    cdef int64_t slack  # nothing is reused until `top` would pass it

    cdef int64_t take(self, int64_t size) except -1
    cdef int give_back(self, int64_t offset, int64_t size) except -1


# Finds each temporary a home, as the steps are formed in order.
@cython.final
cdef class Temporaries:
    cdef Life* lives  # of each slot
    cdef int64_t slot_count
    cdef Shelf block

    # Houses the temporaries that no other step uses in the tile's scratch, and returns how many
    # bytes they need for each item. fix_tile() must follow, once the chain has its tile.
    cdef int64_t house_in_tile(self, const Chain* chain, int64_t first) except -1
    cdef void fix_tile(self, Chain* chain, int64_t bytes_per_item) noexcept
    # Rewrites accesses to temporaries as accesses to the run's block, so that reuse of the block
    # orders steps too, drops those within a tile, and returns how many are left. Homes that fall
    # vacant are listed in `dead`, for release() once the whole step is housed.
    cdef int house_in_block(self, Access* accesses, int count, list dead) except -1
    cdef int release(self, list dead) except -1
    cdef int64_t list_homes(self, Home* homes) noexcept


cdef Temporaries find_temporaries(const Command* commands, int64_t count, list slots)


cdef inline Life* life_at(Temporaries temporaries, uint64_t address) noexcept:
    """The temporary that holds an address, or NULL."""
    if address & IN_SLOT and temporaries.lives[slot_index(address)].size:
        return temporaries.lives + slot_index(address)
    return NULL
