# Every tuning constant, with its trade-off. Costs are in bytes: the time that moving them takes.
from libc.stdint cimport int64_t

from hal.native.sync cimport Atomic, load_relaxed

cdef enum:
    # Converts a measured time to a cost. Only its order of magnitude matters.
    BYTES_PER_NANOSECOND = 32
    # What starting any command costs, beside its bytes.
    COMMAND_COST = 128
    # The most work in one chunk. Smaller answers Ctrl-C sooner; larger claims less often.
    CHUNK_COST = 2 << 20
    # Waking a thread costs its waker microseconds, so a lone job below this goes without.
    WAKE_COST = 2 << 20
    # Work below this runs inside the call with the GIL held: a hand-off would cost more.
    BRIEF_COST = 64 << 10
    # How long an idle thread spins. Longer catches more jobs awake and burns more CPU.
    SPIN_NANOSECONDS = 100_000
    # How often a blocked call looks for Ctrl-C.
    POLL_NANOSECONDS = 25_000_000
    # How long finished work may keep its references, so that they are dropped in batches.
    RETIRE_NANOSECONDS = 5_000_000
    # Past this many conflicts a submission waits for all earlier work, which bounds its cost.
    MOST_CONFLICTS = 64

cdef enum:  # The memory pool
    # Blocks above this are mapped from the system. Smaller spends more of the process's mappings.
    HEAP_BLOCK_LIMIT = 256 << 10
    # Idle memory is at most this fraction of what the process may use.
    POOL_FRACTION = 8
    # Under RLIMIT_AS or RLIMIT_DATA it is at most this fraction of the room that is left ...
    ADDRESS_SPACE_FRACTION = 16
    # ... less what the sweeping thread takes itself: its stack, and an arena of glibc's malloc.
    THREAD_ADDRESS_SPACE = 72 << 20
    # How often that thread looks for a limit that was set without Python's knowledge.
    LIMIT_POLL_NANOSECONDS = 100_000_000
    # Live and idle memory exceed the peak of live memory by at most this fraction of it. With sizes
    # rounded up by an eighth, a third makes 1.5 times what was asked for.
    SPARE_FRACTION = 3
    # They may always exceed it by this much, so that a program of small arrays is not evicted.
    MIN_SPARE_BYTES = 1 << 20
    # A thread checks that bound each time it has taken this much from the heap.
    HEAP_GROWTH_STEP = 128 << 10
    # At the bound, a block may be cut from an idle one up to this many times its size ...
    MAX_SPLIT_RATIO = 8
    # ... and a thread keeps this many idle fragments. It searches them when it finds no block.
    MAX_FRAGMENTS = 16
    # The most that one thread keeps in heap blocks; malloc has a cache of its own behind it.
    SHELF_HEAP_BYTES = 8 << 20
    # An idle block goes back to the system after one to two of these.
    SWEEP_SECONDS = 4
    # From this size on, asking whether a block's pages are resident costs little beside a fill.
    RESIDENCY_CHECK_BYTES = 4 << 20
    # From this size on calloc always gives untouched pages. So does `zeros` ...
    LAZY_ZERO_BYTES = 32 << 20
    # ... until this many arrays of that size in a row have been written all over.
    DENSE_USES = 2
    # The idle shared blocks that a process keeps mapped. Allocating and receiving search them.
    MAX_IDLE_SHARED_BLOCKS = 256
    # Small shared blocks are mapped together, in windows of this size: mappings are limited.
    SHARED_WINDOW_BYTES = 2 << 20
    # Shared pages are reserved in steps of this size, between which Ctrl-C is answered.
    RESERVE_STEP_BYTES = 8 << 20

cdef enum:  # Dispatch
    # A recorded dispatch that took less than this is called directly, without a clock ...
    TINY_NANOSECONDS = 2000
    # ... this many times before it is timed again. More takes longer to notice that it has grown.
    UNTIMED_RUNS = 31
    # Items faster than this are shared out in runs that keep vector loops whole and aligned.
    CHEAP_ITEM_NANOSECONDS = 50

cdef enum:  # Transfers
    # Threads divide contiguous work at multiples of this, so that they share no line or page.
    PAGE = 4096
    # A fill costs this many times less than a copy of its length.
    FILL_SPEEDUP = 2
    # A fill up to this long is done before aligning its stores would pay.
    SHORT_FILL = 512
    # An odd pattern is repeated over this much, then copied. It must stay in the first-level cache.
    SEED_BYTES = 16 << 10
    # An unaligned run shorter than this has too few whole lines to stream.
    SHORTEST_STREAM = 256
    # memcpy gets at most this at once: given more, it picks its stores by the piece's size.
    STRING_PIECE = 256 << 10
    # Stack for the edges of an overlapping move's segments. More allows more threads.
    SEAM_BYTES = 16 << 10
    # A tile's source and destination must fit the first-level cache together.
    TILE_BYTES = 16 << 10
    # Rows this far apart fall into so few cache sets that a transpose packs them first.
    CLASHING_PITCH = 512
    # Such a tile has this many bytes, in the thread's scratch. More is a little faster ...
    STAGED_BYTES = 32 << 10
    # ... and this many columns of two bytes. More lengthens its writes and shortens its reads.
    STAGED_COLUMNS = 256
    # A loop over fewer items than this is better placed outside a longer one.
    SHORT_AXIS = 8
    # Longer runs are cut to this. Smaller shares out few runs better; larger starts fewer copies.
    RUN_BYTES = 64 << 10
    # What moving one small item costs, when its line is in the cache.
    ITEM_COST = 12
    # With fewer items than this, planning tiles takes longer than it saves.
    FEW_ITEMS = 128
    # Indices are read this many at a time.
    INDEX_BATCH = 256
    # Repeats among this many blocks can be ruled out with a bit for each, on the stack.
    MOST_MARKED_BLOCKS = 1 << 17

cdef enum:  # Block copies within one array
    # Smaller blocks go through a temporary sooner than their indices can be shown not to meet.
    MIN_MARKED_BLOCK_BYTES = 128
    # One thread scatters cached blocks up to this size, so it had better gather them too.
    MOST_SERIAL_BLOCK_BYTES = 16
    # How many times slower a cached copy can be when its lines come from another core's cache.
    CROSS_CORE_SLOWDOWN = 4
    # Overlapping blocks go through a temporary in slices of this much for each thread. Smaller
    # stays in a nearer cache; larger reads the indices and starts the threads less often.
    SLICE_BYTES = 256 << 10
    # The least that a slice takes of each block, since the CPU fetches longer runs better.
    MIN_SLICE_RUN = 1024
    # Up to this much goes through the stack. More takes longer to copy twice than to draft.
    STAGED_BLOCK_BYTES = 4096

cdef enum:  # Joins
    # A piece that takes less than this of each row of a join is narrow: it shares the rows' lines
    # with other pieces, and a call for each row would cost more than the row.
    NARROW_BYTES = 256
    # The most of a join's destination that is filled from its pieces before moving on. Smaller
    # stays in a nearer cache; larger plans fewer copies.
    BOX_BYTES = 128 << 10
    # The most that a narrow piece gives to a box, if it comes from memory and is not transposed.
    # Fewer keeps the CPU fetching all the pieces at once; more plans fewer copies.
    PART_ITEMS = 512
    # Shorter rows are sooner packed together than converted by a call for each.
    MIN_CONVERTED_ROW = 32

cdef enum:  # Elementwise work
    # One tile of all of a chain's operands. Smaller stays in a nearer cache; larger calls less.
    CHAIN_TILE_BYTES = 32 << 10
    # The fewest items in a tile, below which calling a loop costs more than running it.
    LEAST_TILE = 256
    # What is fetched ahead between two loops. More than a core can have in flight stalls it.
    FETCH_BURST = 1536
    # An output that is streamed is made in pieces of this size. Smaller mixes reads and writes
    # better; larger calls less.
    STREAMED_PIECE = 2048
    # Rows are packed together if that copies at most this much for each call that it saves.
    SHORT_ROW = 512
    # A serial loop gets at least as many items a call as NumPy's buffers would give it.
    MIN_SERIAL_ITEMS = 8192
    # Temporaries share memory only past this much, since sharing orders their commands.
    UNSHARED_TEMPORARY_BYTES = 1 << 20

cdef Atomic share_setting


cdef inline int64_t share_cost() noexcept nogil:
    """The least work that pays for one more thread, if that thread is awake."""
    return load_relaxed(&share_setting)
