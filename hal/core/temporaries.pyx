"""Where the results of cb.apply without out= live: in a tile, or in one block for each run."""
from collections import deque

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from hal.core.command cimport (
    MOST_REGIONS,
    ON_DEVICE,
    Access,
    Command,
    list_accesses,
    slot_address,
    slot_index,
)
from hal.core.levels cimport resized
from hal.core.memory cimport Slot
from hal.core.plan cimport HOME_ALIGNMENT, Chain, Home
from hal.core.routine cimport GRAIN
from hal.runtime.tuning cimport UNSHARED_TEMPORARY_BYTES


cdef int64_t size_class(int64_t size) noexcept:
    """Round up by at most an eighth, so that similar temporaries can share a home.

    A gap is left after each, since some of NumPy's loops take touching operands to overlap.
    """
    cdef int64_t unit = HOME_ALIGNMENT
    while unit * 16 <= size:
        unit *= 2
    return ((size + unit - 1) & -unit) + HOME_ALIGNMENT


@cython.final
cdef class Shelf:
    def __cinit__(self):
        self.unused = {}

    cdef int64_t take(self, int64_t size) except -1:
        offsets = self.unused.get(size)
        if offsets and self.top + size > self.slack:
            return offsets.popleft()
        self.top += size
        return self.top - size

    cdef int give_back(self, int64_t offset, int64_t size) except -1:
        if size not in self.unused:
            self.unused[size] = deque()
        self.unused[size].append(offset)
        return 0


@cython.final
cdef class Temporaries:
    def __dealloc__(self):
        free(self.lives)

    cdef int64_t house_in_tile(self, const Chain* chain, int64_t first) except -1:
        cdef Shelf scratch = None
        cdef Access accesses[MOST_REGIONS]
        cdef Life* life
        cdef int64_t link
        cdef int index, count
        for link in range(chain.link_count if self.slot_count else 0):
            count = list_accesses(chain.links[link].command, accesses)
            for index in range(count):
                life = life_at(self, accesses[index].start)
                if (life != NULL and life.offset < 0 and life.chain == first
                        and life.chain_uses == life.uses):
                    if scratch is None:
                        scratch = Shelf()
                    life.in_tile = True
                    life.offset = scratch.take(life.itemsize)
            for index in range(count):  # afterwards, so that no loop is made to work in place
                life = life_at(self, accesses[index].start)
                if life != NULL and life.in_tile:
                    life.uses -= 1
                    if life.uses == 0:
                        scratch.give_back(life.offset, life.itemsize)
        return 0 if scratch is None else scratch.top

    cdef void fix_tile(self, Chain* chain, int64_t bytes_per_item) noexcept:
        cdef Access accesses[MOST_REGIONS]
        cdef int64_t link, pitch = chain.tile + GRAIN  # the gap spreads them over the cache's sets
        cdef Life* life
        cdef int index
        chain.scratch_size = bytes_per_item * pitch
        for link in range(chain.link_count if bytes_per_item else 0):
            for index in range(list_accesses(chain.links[link].command, accesses)):
                life = life_at(self, accesses[index].start)
                if life != NULL and life.in_tile and life.chain >= 0:
                    life.offset *= pitch
                    life.chain = -1

    cdef int house_in_block(self, Access* accesses, int count, list dead) except -1:
        cdef int index, kept = 0
        cdef int64_t slot
        cdef Life* life
        for index in range(count):
            accesses[kept] = accesses[index]
            life = life_at(self, accesses[kept].start)
            if life != NULL:
                if life.in_tile:
                    continue
                if life.offset < 0:
                    life.offset = self.block.take(size_class(life.size))
                slot = slot_index(accesses[kept].start)
                # No host command has a device's address, so those are free to stand for the block.
                accesses[kept].start += ON_DEVICE + life.offset - slot_address(slot)
                accesses[kept].end += ON_DEVICE + life.offset - slot_address(slot)
                life.uses -= 1
                if life.uses == 0:
                    dead.append(slot)
            kept += 1
        return kept

    cdef int release(self, list dead) except -1:
        cdef int64_t slot
        for slot in dead:
            self.block.give_back(self.lives[slot].offset, size_class(self.lives[slot].size))
        dead.clear()
        return 0

    cdef int64_t list_homes(self, Home* homes) noexcept:
        cdef int64_t slot, count = 0
        for slot in range(self.slot_count):
            if self.lives[slot].offset >= 0:
                homes[count] = Home(slot, self.lives[slot].offset, self.lives[slot].in_tile)
                count += 1
        return count


cdef Temporaries find_temporaries(const Command* commands, int64_t count, list slots):
    cdef Temporaries temporaries = Temporaries.__new__(Temporaries)
    cdef Access accesses[MOST_REGIONS]
    cdef Slot slot
    cdef Life* life
    cdef int64_t index
    cdef int access
    temporaries.block = Shelf()
    temporaries.block.slack = UNSHARED_TEMPORARY_BYTES
    temporaries.lives = <Life*>resized(NULL, len(slots) * sizeof(Life))
    for index, slot in enumerate(slots):
        temporaries.lives[index] = Life(0, -1, 0, -1, 0, 0, -1, False)
        if slot.name is None:
            temporaries.lives[index].size = slot.size
            temporaries.slot_count = index + 1
    for index in range(count if temporaries.slot_count else 0):
        for access in range(list_accesses(commands + index, accesses)):
            life = life_at(temporaries, accesses[access].start)
            if life != NULL:
                if life.uses == 0:
                    life.birth = index
                life.uses += 1
    return temporaries
