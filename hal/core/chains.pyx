"""Finds the runs of commands that give the same result tile by tile as one by one.

That holds if, for any two operands of which one is written, item k of one can share a byte only
with item k of the other: then no tile sees another tile's work.
"""
cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from hal.core.apply cimport application_of, can_stream, needs_long_chunks
from hal.core.bits cimport WRITE
from hal.core.command cimport (
    APPLY,
    COPY,
    FILL,
    MOST_REGIONS,
    NOTHING,
    STRIDED,
    Access,
    Command,
    Operation,
    list_accesses,
    regions_of,
    slot_address,
    slot_index,
)
from hal.core.levels cimport resized
from hal.core.plan cimport Chain, Feed, Link
from hal.core.routine cimport GRAIN, MOST_OPERANDS
from hal.core.temporaries cimport Life, Temporaries, life_at
from hal.core.walk cimport Walk, is_dense, is_same_walk, may_overlap, walk_of
from hal.runtime.tuning cimport LEAST_TILE, CHAIN_TILE_BYTES

cdef enum:
    LOOKAHEAD = 8  # how far a transfer may be from the apply that it feeds
    WIDEST_ITEM = 32  # a transfer with more bytes for each item would swamp the tile


cdef inline int64_t items_of(const Command* command) noexcept:
    return application_of(<Operation*>command.detail).items


cdef inline Stream flat_stream(uint64_t address, int64_t length, int64_t items,
                               bint written) noexcept:
    cdef Walk walk = Walk(address, address, address + length, length // items, 0, NULL, NULL)
    return Stream(walk, written, -1)


cdef bint runs_along_memory(const Walk* walk) noexcept:
    """A copy that does not is a transposition, which has a better tiling of its own."""
    cdef int axis
    cdef int64_t innermost = 0
    for axis in reversed(range(walk.ndim)):
        if walk.shape[axis] > 1 and walk.strides[axis]:
            if llabs(walk.strides[axis]) < innermost:
                return False
            innermost = llabs(walk.strides[axis])
    return True


cdef int list_streams(const Command* command, int64_t items, Stream* streams) noexcept:
    """Count and store a command's operands, or return 0 if it is not elementwise over `items`."""
    cdef const Operation* operation = <Operation*>command.detail
    cdef int index, count = 0
    if command.kind <= FILL:
        if not 0 < command.length <= WIDEST_ITEM * <double>items or command.length % items:
            return 0
        if command.kind == FILL and command.length // items % command.detail_size:
            return 0
        streams[0] = flat_stream(command.dst, command.length, items, True)
        streams[1] = flat_stream(command.src, command.length, items, False)
        return 2 if command.kind == COPY else 1
    if command.kind == STRIDED:
        if (command.length == 0 or operation.ndim == 0
                or command.length // regions_of(operation).itemsize != items):
            return 0
    elif (command.kind != APPLY or items_of(command) != items
          or needs_long_chunks(application_of(operation))):
        return 0
    for index in range(operation.region_count):
        if regions_of(operation)[index].access:
            streams[count] = Stream(walk_of(operation, index, regions_of(operation)[index].address),
                                    regions_of(operation)[index].access & WRITE != 0, -1)
            if command.kind == STRIDED and not runs_along_memory(&streams[count].walk):
                return 0
            count += 1
    return count


cdef inline bint is_made_here(Chainer chainer, const Life* life, int64_t index) noexcept:
    return life != NULL and (life.chain == chainer.first or life.birth == index)


cdef bint touches_chain(Chainer chainer, const Stream* streams, int count,
                        bint only_written) noexcept:
    cdef const Life* life
    cdef int index, other
    for index in range(count):
        life = life_at(chainer.temporaries, streams[index].walk.address)
        if life != NULL and life.chain == chainer.first:
            return True
        for other in range(chainer.stream_count):
            if ((chainer.streams[other].written or not only_written)
                    and may_overlap(&streams[index].walk, &chainer.streams[other].walk)):
                return True
    return False


cdef inline const Command* coming_apply(Chainer chainer, int64_t index) noexcept:
    """The first apply at or soon after a command, or NULL."""
    chainer.next_apply = max(chainer.next_apply, index)
    while chainer.next_apply < min(index + LOOKAHEAD, chainer.count):
        if chainer.commands[chainer.next_apply].kind == APPLY:
            return chainer.commands + chainer.next_apply
        chainer.next_apply += 1
    return NULL


cdef bint feeds_apply(Chainer chainer, int64_t index, const Walk* written) noexcept:
    cdef Access accesses[MOST_REGIONS]
    cdef const Command* apply = coming_apply(chainer, index)
    cdef int access
    for access in range(0 if apply == NULL else list_accesses(apply, accesses)):
        if accesses[access].start < written.end and written.start < accesses[access].end:
            return True
    return False


cdef bint add_stream(Chainer chainer, const Stream* stream) noexcept:
    cdef Stream* other
    cdef Stream* same = NULL
    cdef int index
    for index in range(chainer.stream_count):
        other = chainer.streams + index
        if may_overlap(&stream.walk, &other.walk):
            if is_same_walk(&stream.walk, &other.walk):
                same = other
            elif stream.written or other.written:
                return False
    if same != NULL:
        same.written |= stream.written
        same.only_link = -1
    elif chainer.stream_count == MOST_STREAMS:
        return False
    else:
        chainer.streams[chainer.stream_count] = stream[0]
        chainer.streams[chainer.stream_count].only_link = chainer.link_count
        chainer.stream_count += 1
    return True


cdef bint add_link(Chainer chainer, int64_t index) noexcept:
    """Add a command if that is safe and useful. After a refusal `streams` may list too much."""
    cdef const Command* command = chainer.commands + index
    cdef Stream streams[MOST_OPERANDS]
    cdef const Walk* walk
    cdef Life* life
    cdef int operand, count = list_streams(command, chainer.items, streams)
    # A transfer that shares nothing is better off alone, where it may stream.
    if count == 0 or not (command.kind == APPLY or touches_chain(chainer, streams, count, False)
                          or feeds_apply(chainer, index, &streams[0].walk)):
        return False
    for operand in range(count):
        walk = &streams[operand].walk
        life = life_at(chainer.temporaries, walk.address)
        if not is_made_here(chainer, life, index):
            if not add_stream(chainer, streams + operand):
                return False
        elif not (is_dense(walk) and walk.address == slot_address(slot_index(walk.address))
                  and walk.itemsize * chainer.items == life.size):
            return False
    for operand in range(count):
        life = life_at(chainer.temporaries, streams[operand].walk.address)
        if is_made_here(chainer, life, index):
            life.chain = chainer.first
            life.chain_uses += 1
            life.itemsize = streams[operand].walk.itemsize
    chainer.links[chainer.link_count] = Link(command, False)
    chainer.link_count += 1
    return True


cdef bint can_hoist(Chainer chainer, int64_t index) noexcept:
    """Whether a smaller apply makes only temporaries, from nothing that the chain has written."""
    cdef const Command* command = chainer.commands + index
    cdef Stream streams[MOST_OPERANDS]
    cdef const Life* life
    cdef int operand, count = list_streams(command, items_of(command), streams)
    for operand in range(count):
        life = life_at(chainer.temporaries, streams[operand].walk.address)
        if streams[operand].written and (life == NULL or life.birth != index):
            return False
    return count > 0 and not touches_chain(chainer, streams, count, True)


cdef bint mark_streaming(Chainer chainer, const Stream* stream) noexcept:
    if not stream.written or not 0 <= stream.only_link < chainer.link_count:
        return False
    cdef Link* link = chainer.links + stream.only_link
    cdef const Operation* operation = <Operation*>link.command.detail
    if link.command.kind != APPLY or not can_stream(operation) or (
            regions_of(operation)[operation.region_count - 1].address != stream.walk.address):
        return False
    link.may_stream = True
    return True


@cython.final
cdef class Chainer:
    cdef int64_t gather(self, int64_t first) noexcept:
        cdef const Command* command = coming_apply(self, first)
        cdef int64_t index, end = first
        cdef int waiting = 0  # hoisted commands that no link has followed yet
        if command == NULL or items_of(command) == 0:
            return first
        self.first = first
        self.items = items_of(command)
        self.link_count = self.hoisted_count = self.stream_count = 0
        for index in range(first, self.count):
            command = self.commands + index
            if command.kind == APPLY and 0 < items_of(command) < self.items:
                if self.hoisted_count + waiting == MOST_HOISTED or not can_hoist(self, index):
                    break
                self.hoisted[self.hoisted_count + waiting] = command
                waiting += 1
            elif command.kind != NOTHING or index == first:
                if self.link_count == MOST_LINKS or not add_link(self, index):
                    break
                self.hoisted_count += waiting
                waiting = 0
                end = index + 1
        self.next_apply = first  # it may have run ahead of where the next search starts
        return end if self.link_count > 1 else first

    cdef Chain* build(self) except NULL:
        cdef Chain draft
        cdef Feed feeds[MOST_STREAMS]
        cdef const Stream* stream
        cdef int index
        memset(&draft, 0, sizeof(Chain))
        draft.items, draft.links, draft.link_count = self.items, self.links, self.link_count
        cdef int64_t scratch_per_item = self.temporaries.house_in_tile(&draft, self.first)
        cdef int64_t per_item = scratch_per_item
        for index in range(self.stream_count):
            stream = self.streams + index
            if <int64_t>(stream.walk.end - stream.walk.start) > stream.walk.itemsize:
                per_item += stream.walk.itemsize
            if is_dense(&stream.walk):
                feeds[draft.feed_count] = Feed(stream.walk.address, stream.walk.itemsize,
                                               mark_streaming(self, stream))
                draft.feed_count += 1
        draft.tile = max(CHAIN_TILE_BYTES // max(per_item, 1) // GRAIN * GRAIN, <int64_t>LEAST_TILE)
        self.temporaries.fix_tile(&draft, scratch_per_item)

        cdef int64_t link_size = draft.link_count * sizeof(Link)
        cdef int64_t feed_size = draft.feed_count * sizeof(Feed)
        cdef Chain* chain = <Chain*>resized(NULL, sizeof(Chain) + link_size + feed_size)
        chain[0] = draft
        chain.links = <Link*>memcpy(chain + 1, draft.links, link_size)
        chain.feeds = <Feed*>memcpy(chain.links + draft.link_count, feeds, feed_size)
        return chain


cdef Chainer new_chainer(const Command* commands, int64_t count, Temporaries temporaries):
    cdef Chainer chainer = Chainer.__new__(Chainer)
    chainer.commands = commands
    chainer.count = count
    chainer.temporaries = temporaries
    return chainer
