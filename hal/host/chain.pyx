"""Runs a chain: each thread takes a tile through every link while the tile is in its cache."""
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from hal.core.apply cimport application_of, grains_in
from hal.core.command cimport APPLY, Operation, resolve
from hal.core.float_errors cimport FloatCheck, report_flags
from hal.core.plan cimport Chain, Feed, Link
from hal.core.routine cimport GRAIN
from hal.core.run cimport fail_command, OUT_OF_MEMORY, Pass, Run
from hal.host.items cimport apply_to_items, first_line, Hand, open_hand, pool_flags, transfer_items
from hal.host.memory cimport acquire_block, Block, release_block
from hal.native.sync cimport Atomic, load_relaxed, store_relaxed
from hal.native.vector cimport end_streaming, LINE, prefetch
from hal.runtime.machine cimport NEAR, Reach, reach_of, STREAMED
from hal.runtime.pool cimport measured_for, threads_of
from hal.runtime.tuning cimport CHAIN_TILE_BYTES, FETCH_BURST, LEAST_TILE, share_cost


cdef enum:
    FEW_LINKS = 64  # whose flags are kept on the stack


cdef struct Tiling:
    Run* run
    const Pass* current
    const Chain* chain
    int64_t link_count
    int64_t tile
    int64_t burst  # items of the next tile to fetch before each link; 0 if they are near anyway
    bint streams
    Atomic* flags  # for each link, the floating-point flags of all threads
    Atomic any_flags  # those of all links


cdef inline const FloatCheck* float_check_of(const Link* link) noexcept nogil:
    return &application_of(<Operation*>link.command.detail).float_check


cdef inline bint is_fetched(const Tiling* tiling, const Feed* feed) noexcept nogil:
    return not (feed.may_stream and tiling.streams)


cdef inline void fetch_ahead(const Tiling* tiling, int64_t begin, int64_t end) noexcept nogil:
    """Keep memory busy during the links that work in the cache."""
    cdef const Feed* feed
    cdef const char* start
    cdef const char* line
    cdef int index
    for index in range(tiling.chain.feed_count):
        feed = tiling.chain.feeds + index
        if is_fetched(tiling, feed):
            start = <char*>resolve(feed.address, tiling.current.slots)
            line = start + begin * feed.itemsize
            while line < start + end * feed.itemsize:
                prefetch(line)
                line += LINE


cdef inline int run_tile(Tiling* tiling, Hand* hand, int64_t begin, int64_t count,
                         char* outbox) noexcept nogil:
    cdef const Link* link
    cdef int64_t index, ahead = begin + count
    cdef int64_t last = min(ahead + tiling.tile, tiling.chain.items) if tiling.burst else 0
    cdef int status
    for index in range(tiling.link_count):
        if ahead < last:
            fetch_ahead(tiling, ahead, min(ahead + tiling.burst, last))
            ahead += tiling.burst
        link = tiling.chain.links + index
        if link.command.kind == APPLY:
            status = apply_to_items(hand, link.command, <Operation*>link.command.detail, begin,
                                    count, outbox if link.may_stream else NULL)
            if hand.flags and not status:
                pool_flags(tiling.flags + index, hand.flags)
                pool_flags(&tiling.any_flags, hand.flags)
                if hand.flags & float_check_of(link).fatal:
                    return 0  # other tiles go on, so that the error is the one that NumPy raises
        else:
            status = transfer_items(hand, link.command, tiling.chain.items, begin, count)
        if status:
            return status
    return 0


cdef int run_tiles(void* argument, int64_t begin, int64_t end) noexcept nogil:
    cdef Tiling* tiling = <Tiling*>argument
    cdef const Chain* chain = tiling.chain
    cdef char space[CHAIN_TILE_BYTES + LINE]  # no more, since the caller's stack may be 128 KiB
    cdef char* outbox = NULL
    cdef Block block
    cdef Hand hand
    cdef int64_t first = begin * tiling.tile, last = min(end * tiling.tile, chain.items)
    cdef int status = 0
    cdef int64_t outbox_size = CHAIN_TILE_BYTES if tiling.streams else 0
    cdef bint fits = outbox_size + chain.scratch_size <= CHAIN_TILE_BYTES
    open_hand(&hand, tiling.run, tiling.current)
    hand.scratch = first_line(space)
    if not fits:
        if not acquire_block(&block, outbox_size + chain.scratch_size, LINE):
            return fail_command(tiling.run, tiling.current, chain.links.command, OUT_OF_MEMORY,
                                "no memory for a tile of the temporaries")
        hand.scratch = block.data
    if tiling.streams:
        outbox = hand.scratch
        hand.scratch += outbox_size
    while first < last and not status:
        status = run_tile(tiling, &hand, first, min(tiling.tile, last - first), outbox)
        first += tiling.tile
    if tiling.streams:
        end_streaming()
    if not fits:
        release_block(&block)
    return status


cdef inline void fit_to_memory(Tiling* tiling) noexcept nogil:
    """Operands that are far away get a tile that a burst before each link can fetch whole."""
    cdef const Chain* chain = tiling.chain
    cdef int64_t touched = 0, fetched = 0  # bytes an item
    cdef int index
    for index in range(chain.feed_count):
        touched += chain.feeds[index].itemsize
    cdef Reach reach = reach_of(&tiling.run.context, touched * chain.items)
    if reach == NEAR:
        return
    tiling.streams = reach == STREAMED
    for index in range(chain.feed_count):
        fetched += is_fetched(tiling, chain.feeds + index) * chain.feeds[index].itemsize
    if fetched:
        tiling.tile = min(tiling.tile, GRAIN * grains_in(
            max(FETCH_BURST * chain.link_count // fetched, <int64_t>LEAST_TILE)))
        tiling.burst = max(FETCH_BURST // fetched, (tiling.tile - 1) // chain.link_count + 1)


cdef int report_links(const Tiling* tiling) noexcept nogil:
    """Report the floating-point errors of the links before the first that failed."""
    cdef const Link* link
    cdef int64_t index
    for index in range(tiling.link_count):
        link = tiling.chain.links + index
        if (load_relaxed(tiling.flags + index)
                and link.command - tiling.current.commands < load_relaxed(&tiling.run.failed_at)
                and report_flags(tiling.run, tiling.current, link.command, float_check_of(link),
                                 load_relaxed(tiling.flags + index))):
            return 1
    return 0


cdef int execute_chain(Run* run, const Pass* current, Chain* chain, int64_t cost) noexcept nogil:
    cdef Atomic few_flags[FEW_LINKS]
    cdef Tiling tiling
    tiling.run, tiling.current, tiling.chain, tiling.flags = run, current, chain, few_flags
    tiling.link_count, tiling.tile = chain.link_count, chain.tile
    tiling.burst = tiling.streams = 0
    store_relaxed(&tiling.any_flags, 0)
    cdef int64_t rounds, threads = min(<int64_t>threads_of(&run.context), cost // share_cost())
    fit_to_memory(&tiling)
    # A command that was hoisted from among the links may have failed.
    while tiling.link_count and (chain.links[tiling.link_count - 1].command - current.commands
                                 > load_relaxed(&run.failed_at)):
        tiling.link_count -= 1
    if threads > 1:  # the same number of tiles for each, which matters when there are few
        rounds = (chain.items - 1) // (threads * tiling.tile) + 1
        tiling.tile = GRAIN * grains_in((chain.items - 1) // (threads * rounds) + 1)
        tiling.tile = max(tiling.tile, <int64_t>LEAST_TILE)
    if tiling.link_count <= FEW_LINKS:
        memset(few_flags, 0, tiling.link_count * sizeof(Atomic))
    else:
        tiling.flags = <Atomic*>calloc(tiling.link_count, sizeof(Atomic))
        if tiling.flags == NULL:
            return fail_command(run, current, chain.links.command, OUT_OF_MEMORY,
                                "no memory to run a chain")
    cdef int status = measured_for(&run.context, run_tiles, &tiling,
                                   (chain.items - 1) // tiling.tile + 1, &chain.meter,
                                   chain.bounded)
    if load_relaxed(&tiling.any_flags):
        status |= report_links(&tiling)
    if tiling.link_count > FEW_LINKS:
        free(tiling.flags)
    return status
