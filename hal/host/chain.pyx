"""Runs a chain: each thread takes a tile through every link while the tile is in its cache."""
from libc.stdint cimport int64_t

from hal.core.apply cimport grains_in
from hal.core.command cimport APPLY, Command, Operation, resolve
from hal.core.loop cimport GRAIN
from hal.core.plan cimport Chain, Feed, Link
from hal.core.run cimport OUT_OF_MEMORY, Pass, Run, fail_command
from hal.host.items cimport Hand, apply_to_items, first_line, open_hand, transfer_items
from hal.host.memory cimport Block, acquire_block, release_block
from hal.native.sync cimport load_relaxed
from hal.native.vector cimport LINE, end_streaming, prefetch
from hal.runtime.machine cimport NEAR, STREAMED, Reach, reach_of
from hal.runtime.pool cimport measured_for, pool_width
from hal.runtime.tuning cimport CHAIN_TILE_BYTES, LEAST_TILE, share_cost


cdef struct Tiling:
    Run* run
    const Pass* current
    const Chain* chain
    int64_t link_count
    int64_t tile
    Reach reach

cdef int64_t K[4]
def knobs(*v):
    for i, x in enumerate(v): K[i] = x
knobs(1, 1, 1)


cdef inline void fetch_ahead(const Tiling* tiling, int64_t begin, int64_t end) noexcept nogil:
    """Keep memory busy during the links that work in the cache."""
    cdef const Feed* feed
    cdef const char* start
    cdef int64_t line
    cdef int index
    for index in range(tiling.chain.feed_count):
        feed = tiling.chain.feeds + index
        if not (feed.may_stream and tiling.reach == STREAMED and K[0]):
            start = <char*>resolve(feed.address, tiling.current.slots)
            for line in range(begin * feed.itemsize // LINE, end * feed.itemsize // LINE):
                if K[1] == 1:
                    prefetch(start + line * LINE)
                else:
                    prefetch(start + line * LINE)


cdef inline int run_tile(const Tiling* tiling, Hand* hand, int64_t begin, int64_t count,
                         char* outbox) noexcept nogil:
    cdef const Link* link
    cdef int64_t index, ahead = begin + K[2] * tiling.tile, share = 0
    cdef int64_t last = min(ahead + tiling.tile, tiling.chain.items)
    cdef int status
    if tiling.reach != NEAR and K[1]:
        share = tiling.tile // max(tiling.link_count, 1) + 1
    for index in range(tiling.link_count):
        if share and ahead < last:
            fetch_ahead(tiling, ahead, min(ahead + share, last))
            ahead += share
        link = tiling.chain.links + index
        if link.command.kind == APPLY:
            status = apply_to_items(hand, link.command, <Operation*>link.command.detail, begin,
                                    count, outbox if link.may_stream else NULL)
        else:
            status = transfer_items(hand, link.command, tiling.chain.items, begin, count)
        if status:
            return status
    return 0


cdef int run_tiles(void* argument, int64_t begin, int64_t end) noexcept nogil:
    cdef const Tiling* tiling = <Tiling*>argument
    cdef const Chain* chain = tiling.chain
    cdef char space[3 * CHAIN_TILE_BYTES + LINE]
    cdef char* outbox = NULL
    cdef Block block
    cdef Hand hand
    cdef int64_t first = begin * tiling.tile, last = min(end * tiling.tile, chain.items)
    cdef int status = 0
    cdef bint fits = chain.scratch_size <= 2 * CHAIN_TILE_BYTES
    open_hand(&hand, tiling.run, tiling.current)
    hand.scratch = first_line(space)
    if tiling.reach == STREAMED and K[0]:
        outbox = hand.scratch + 2 * CHAIN_TILE_BYTES
    if not fits:
        if not acquire_block(&block, chain.scratch_size, LINE):
            return fail_command(tiling.run, tiling.current, chain.links.command, OUT_OF_MEMORY,
                                "no memory for a tile of the temporaries")
        hand.scratch = block.data
    while first < last and not status:
        status = run_tile(tiling, &hand, first, min(tiling.tile, last - first), outbox)
        first += tiling.tile
    if outbox != NULL:
        end_streaming()
    if not fits:
        release_block(&block)
    return status


cdef int execute_chain(Run* run, const Pass* current, Chain* chain, int64_t cost) noexcept nogil:
    cdef Tiling tiling = Tiling(run, current, chain, chain.link_count, chain.tile, NEAR)
    cdef int64_t threads = min(<int64_t>pool_width(run.context.pool), cost // share_cost())
    cdef int64_t rounds, touched = 0
    cdef int index
    for index in range(chain.feed_count):
        touched += chain.items * chain.feeds[index].itemsize
    tiling.reach = reach_of(&run.context, touched)
    # A command that was hoisted from among the links may have failed.
    while tiling.link_count and (chain.links[tiling.link_count - 1].command - current.commands
                                 > load_relaxed(&run.failed_at)):
        tiling.link_count -= 1
    if threads > 1:  # the same number of tiles for each, which matters when there are few
        rounds = (chain.items - 1) // (threads * chain.tile) + 1
        tiling.tile = GRAIN * grains_in((chain.items - 1) // (threads * rounds) + 1)
        tiling.tile = max(tiling.tile, <int64_t>LEAST_TILE)
    return measured_for(&run.context, run_tiles, &tiling, (chain.items - 1) // tiling.tile + 1,
                        &chain.meter, chain.bounded)
