# How the units of one loop are dealt among threads, and taken chunk by chunk.
from libc.stdint cimport int64_t, uint64_t

from hal.native.sync cimport (
    add_relaxed, Atomic, coarse_now, load_relaxed, now, replace_seq, store_relaxed,
)
from hal.runtime.context cimport Body, Condition, Context, is_interrupted
from hal.runtime.tuning cimport BYTES_PER_NANOSECOND, CHUNK_COST


cdef enum:
    MOST_LANES = 128
    # A timed chunk aims at this. Shorter balances uneven items; longer reads the clock less.
    CHUNK_NANOSECONDS = CHUNK_COST // BYTES_PER_NANOSECOND


# A thread takes from the front of its own lane, which keeps the same data in the same core's cache
# from call to call, and then steals from the far end of the others.
cdef struct Lane:
    Atomic blocks  # first << 32 | end
    char padding[56]


# One loop, on its poster's stack.
cdef struct Job:
    Context* context
    int (*body)(void*, int64_t, int64_t) noexcept nogil  # a Body, which C sees only after this
    void* argument
    const char* span_name
    uint64_t float_mode  # the poster's, which each helper takes on while it helps
    int64_t first
    int64_t end
    int64_t block  # units in a block, so that blocks count in 31 bits
    int64_t first_take  # blocks in a chunk
    int64_t largest_take
    bint timed
    bint wakes
    int lane_count
    Lane* lanes
    # Relaxed: the poster reads these after the helpers have left.
    Atomic stopped
    Atomic timed_nanoseconds
    Atomic timed_units


cdef inline void open_job(Job* job, Context* context, Body body, void* argument, int64_t count,
                          bint timed) noexcept nogil:
    job.context = context
    job.body = body
    job.argument = argument
    job.first = 0
    job.end = count
    job.timed = timed


cdef inline void deal(Job* job, Lane* lanes, int threads, double cost) noexcept nogil:
    """Divide the units among at most MOST_LANES lanes. A negative cost is unknown."""
    cdef int64_t blocks, count = job.end - job.first
    cdef int lane
    job.block = (count >> 31) + 1
    blocks = (count - 1) // job.block + 1
    job.lane_count = min(threads, <int>MOST_LANES)
    job.lanes = lanes
    for lane in range(job.lane_count):
        store_relaxed(&lanes[lane].blocks, (blocks * lane // job.lane_count) << 32
                      | blocks * (lane + 1) // job.lane_count)
    job.largest_take = blocks if threads == 1 else (blocks - 1) // (4 * threads) + 1
    job.first_take = 1 if cost < 0 else <int64_t>max(
        min(blocks * (CHUNK_COST / (cost + 1)), <double>job.largest_take), 1.0)
    store_relaxed(&job.stopped, 0)
    store_relaxed(&job.timed_nanoseconds, 0)
    store_relaxed(&job.timed_units, 0)


cdef inline bint take_chunks(Job* job, int home, Condition done, void* argument,
                             int64_t deadline) noexcept nogil:
    """Run chunks until none is left, and return true; or until `done` or the deadline."""
    cdef int64_t take = job.first_take, spent = 0, units = 0, before = 0, elapsed
    cdef int64_t blocks, low, high, taken, begin, end
    # What is stolen lies in another core's cache, and is slow there next time: so start small.
    cdef int64_t theft = (take + 7) // 8
    cdef int visited = 0
    cdef Lane* lane = &job.lanes[home]
    if job.timed:
        before = now()
    while visited < job.lane_count and not load_relaxed(&job.stopped):
        blocks = load_relaxed(&lane.blocks)
        low, high = blocks >> 32, blocks & 0xFFFFFFFFLL
        if low == high:
            visited += 1
            lane = &job.lanes[(home + visited) % job.lane_count]
            continue
        taken = min(take, (high - low + 1) // 2 if job.timed else high - low)
        if visited and not job.timed:
            taken = min(taken, theft)
        if not replace_seq(&lane.blocks, blocks, blocks - (taken if visited else -(taken << 32))):
            continue
        if visited:
            theft = min(2 * theft, take)
        begin = job.first + (high - taken if visited else low) * job.block
        end = begin + min(taken * job.block, job.end - begin)
        if is_interrupted(job.context) or job.body(job.argument, begin, end):
            store_relaxed(&job.stopped, 1)
        if job.timed:
            elapsed = now() - before
            before += elapsed
            spent += elapsed
            units += end - begin
            take = min(<int64_t>(<double>taken * CHUNK_NANOSECONDS / (elapsed + 1)) + 1,
                       4 * take, job.largest_take)
        if done != NULL and (done(argument) or coarse_now() >= deadline):
            break
    if units:
        add_relaxed(&job.timed_nanoseconds, spent)
        add_relaxed(&job.timed_units, units)
    return visited == job.lane_count or load_relaxed(&job.stopped)
