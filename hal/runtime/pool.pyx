"""The thread pool: tasks that one thread sees through, and loops that idle threads join.

A loop is posted on a board. Its poster starts at once and never waits for a thread to arrive, only
for those that joined to leave, so loops nest and run on a pool of any width. Atomics are
sequentially consistent unless they say otherwise.
"""
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from hal.native.float_mode cimport float_mode, swap_float_mode
from hal.native.sync cimport (
    add_seq, and_seq, coarse_now, LineGap, load_relaxed, load_seq, lowest_bit, name_thread, now,
    or_seq, pthread_atfork, relax, replace_seq, scatter, sched_yield, sleep_while, start_thread,
    store_relaxed, store_seq, swap_seq, this_thread, wake,
)
from hal.runtime.context cimport is_interrupted
from hal.runtime.inboxes cimport Inboxes, pop_task, push_task
from hal.runtime.interpreter cimport drop_thread_state
from hal.runtime.lanes cimport deal, Job, Lane, MOST_LANES, open_job, take_chunks
from hal.runtime.lock cimport lock, Lock, unlock
from hal.runtime.trace cimport close_span, current_span_name, is_tracing, open_span, Span
from hal.runtime.tuning cimport (
    BYTES_PER_NANOSECOND, CHUNK_COST, POLL_NANOSECONDS, share_cost, SPIN_NANOSECONDS, WAKE_COST,
)


cdef extern from *:
    """
    static _Thread_local uint64_t dice;
    static _Thread_local int works_here;
    """
    uint64_t dice
    bint works_here

cdef enum:
    POSTINGS = 64
    # Work that is expected to take less is timed only now and then.
    UNTIMED_COST = 1000 * BYTES_PER_NANOSECOND

cdef enum:  # Posting.state
    HELPERS = 0xFFF
    SEATS_SHIFT = 12
    CLAIMED = 1 << 24
    OPEN = 1 << 25
    BOUNDED = 1 << 26
    POSTER_ASLEEP = 1 << 27

cdef enum:  # Worker.state
    UNSTARTED
    AWAKE
    ASLEEP


cdef struct Posting:
    Atomic state
    Atomic context  # the job's, for those who have not joined
    Job* job  # read only while counted in HELPERS
    LineGap gap


cdef struct Worker:
    Atomic state
    Pool* pool
    int index
    char padding[44]


cdef struct Pool:
    Atomic width
    Atomic stopping
    Atomic holders  # the owner, each thread, and those who push tasks
    Atomic threads  # counted after it is a holder, and uncounted before
    Pool* next  # under `registry_lock`
    LineGap after_settings
    # Idle threads spin on the line that holds this and the inboxes' counts.
    Atomic open_postings  # a bit for each
    Inboxes inboxes
    # Whoever wakes a worker adds it to both counts, so that a second waker picks another.
    Atomic awake
    Atomic idle
    LineGap after_counts
    Atomic last_unaided  # relaxed: when a loop last went without waking anyone
    LineGap after_hints
    Posting postings[POSTINGS]
    Worker workers[MOST_THREADS]

cdef Lock registry_lock
cdef Pool* registry


# Lifetime

cdef Pool* pool_new(int width) noexcept nogil:
    global registry
    cdef Pool* pool = <Pool*>calloc(1, sizeof(Pool))
    if pool != NULL:
        store_seq(&pool.width, width)
        store_seq(&pool.holders, 1)
        lock(&registry_lock)
        pool.next = registry
        registry = pool
        unlock(&registry_lock)
    return pool


cdef void pool_hold(Pool* pool) noexcept nogil:
    add_seq(&pool.holders, 1)


cdef void pool_let_go(Pool* pool) noexcept nogil:
    cdef Pool** link = &registry
    if add_seq(&pool.holders, -1) > 1:
        return
    lock(&registry_lock)
    while link[0] != pool:
        link = &link[0].next
    link[0] = pool.next
    unlock(&registry_lock)
    free(pool)


cdef void ask_to_stop(Pool* pool) noexcept nogil:
    cdef int index
    store_seq(&pool.stopping, 1)
    for index in range(MOST_THREADS):
        if load_seq(&pool.workers[index].state) == ASLEEP:
            rouse(pool, &pool.workers[index], ASLEEP)


cdef bint pool_stop(Pool* pool, int64_t patience) noexcept nogil:
    ask_to_stop(pool)
    cdef int64_t threads = load_seq(&pool.threads)
    if threads:
        sleep_while(&pool.threads, threads, patience)
    return load_seq(&pool.threads) == 0


cdef void pool_release(Pool* pool) noexcept nogil:
    ask_to_stop(pool)
    pool_let_go(pool)


cdef int pool_width(const Pool* pool) noexcept nogil:
    return load_relaxed(&pool.width)


cdef void pool_resize(Pool* pool, int width) noexcept nogil:
    store_seq(&pool.width, width)
    staff_tasks(pool)


cdef void hold_registry() noexcept nogil:
    lock(&registry_lock)


cdef void release_registry() noexcept nogil:
    unlock(&registry_lock)


cdef void forget_threads_and_work() noexcept nogil:
    cdef Pool* pool = registry
    while pool != NULL:
        add_seq(&pool.holders, -swap_seq(&pool.threads, 0))
        memset(&pool.after_settings, 0, <char*>(pool + 1) - <char*>&pool.after_settings)
        pool = pool.next
    unlock(&registry_lock)


pthread_atfork(hold_registry, release_registry, forget_threads_and_work)
no_helpers = pool_new(1)
if no_helpers == NULL:
    raise MemoryError()


# Workers

cdef inline void count_awake(Pool* pool, int change) noexcept nogil:
    add_seq(&pool.awake, change)
    add_seq(&pool.idle, change)


cdef void uncount_thread(Pool* pool) noexcept nogil:
    add_seq(&pool.threads, -1)
    wake(&pool.threads, MOST_THREADS)
    pool_let_go(pool)


cdef bint rouse(Pool* pool, Worker* worker, int64_t state) noexcept nogil:
    if not replace_seq(&worker.state, state, AWAKE):
        return False
    count_awake(pool, 1)
    if state == ASLEEP:
        wake(&worker.state, 1)
        return True
    worker.pool = pool
    worker.index = worker - &pool.workers[0]
    pool_hold(pool)
    add_seq(&pool.threads, 1)
    if start_thread(work, worker) == 0:
        return True
    uncount_thread(pool)
    count_awake(pool, -1)
    store_seq(&worker.state, UNSTARTED)
    return False


cdef bint wake_one(Pool* pool) noexcept nogil:
    """Wake or start the first resting worker, so that the same few serve small loops."""
    cdef int index
    cdef int64_t state, width = load_seq(&pool.width)
    if load_seq(&pool.awake) >= width or load_seq(&pool.stopping):
        return False
    for index in range(width):
        state = load_seq(&pool.workers[index].state)
        if state != AWAKE and rouse(pool, &pool.workers[index], state):
            return True
    return False


cdef inline void staff_tasks(Pool* pool) noexcept nogil:
    """Call after adding a task or ceasing to be idle: one of the two then sees the other."""
    if load_seq(&pool.inboxes.tasks) > load_seq(&pool.idle):
        wake_one(pool)


cdef bint pool_can_run_tasks(Pool* pool) noexcept nogil:
    if load_seq(&pool.threads) == 0:
        wake_one(pool)
    return load_seq(&pool.threads) > 0 or load_seq(&pool.workers[0].state) != UNSTARTED


cdef void rest(Pool* pool, Worker* worker) noexcept nogil:
    store_seq(&worker.state, ASLEEP)
    count_awake(pool, -1)
    if load_seq(&pool.stopping) or (worker.index < load_seq(&pool.width) and (
            load_seq(&pool.inboxes.tasks) > 0 or has_free_seat(pool))):
        if replace_seq(&worker.state, ASLEEP, AWAKE):
            count_awake(pool, 1)
        return
    staff_tasks(pool)  # a pusher may have counted on a worker that the pool has shrunk past
    while load_seq(&worker.state) == ASLEEP:
        sleep_while(&worker.state, ASLEEP, -1)


cdef bint spin_for_work(Pool* pool, Worker* worker, int64_t deadline) noexcept nogil:
    cdef int _round, _look
    # The last worker does not spin beside all the others: that core is the caller's.
    while not (worker.index + 1 == pool_width(pool) <= load_relaxed(&pool.idle)):
        for _round in range(8):
            for _look in range(32):
                relax()
                if load_relaxed(&pool.open_postings) | load_relaxed(&pool.inboxes.full):
                    return now() < deadline
            if now() >= deadline:
                return False
        sched_yield()  # in case it shares a core with the thread that it waits for
    return False


cdef bint is_pool_thread() noexcept nogil:
    return works_here


cdef void* work(void* argument) noexcept nogil:
    global works_here
    works_here = True
    cdef Worker* worker = <Worker*>argument
    cdef Pool* pool = worker.pool
    cdef int64_t deadline = 0
    name_thread("hal-worker")
    while not load_seq(&pool.stopping):
        if worker.index < pool_width(pool):
            if run_tasks(pool) or help_with_loop(pool, worker, NULL, NULL, NULL, 0):
                deadline = 0
                continue
            if deadline == 0:
                deadline = now() + SPIN_NANOSECONDS
            if spin_for_work(pool, worker, deadline):
                continue
        rest(pool, worker)
        deadline = 0
    count_awake(pool, -1)
    drop_thread_state()
    uncount_thread(pool)
    return NULL


# Tasks

cdef void pool_push(Pool* pool, Task* task, uint64_t source) noexcept nogil:
    push_task(&pool.inboxes, task, source)
    staff_tasks(pool)


cdef bint run_tasks(Pool* pool) noexcept nogil:
    cdef Task* task = pop_task(&pool.inboxes, False)
    if task == NULL:
        return False
    add_seq(&pool.idle, -1)
    staff_tasks(pool)
    while task != NULL:
        task = task.run(task)
        if task != NULL and load_relaxed(&pool.inboxes.tasks) > load_relaxed(&pool.idle):
            pool_push(pool, task, <uint64_t>task)  # others have waited longer
            break
    add_seq(&pool.idle, 1)
    return True


cdef bint pool_help(Pool* pool, Condition done, void* argument, int64_t deadline) noexcept nogil:
    """Lend a waiting thread to work that it can soon leave. Return whether there was any."""
    cdef Task* task = pop_task(&pool.inboxes, True)
    if task == NULL:
        return help_with_loop(pool, NULL, NULL, done, argument, deadline)
    while True:
        task = task.run(task)
        if task == NULL:
            return True
        if not task.brief or done(argument) or coarse_now() >= deadline:
            pool_push(pool, task, <uint64_t>task)
            return True


# Loops

cdef inline int64_t free_seats(int64_t state) noexcept nogil:
    return (state >> SEATS_SHIFT & HELPERS) - (state & HELPERS) if state & OPEN else 0


cdef bint has_free_seat(Pool* pool) noexcept nogil:
    cdef uint64_t candidates = load_seq(&pool.open_postings)
    while candidates:
        if free_seats(load_seq(&pool.postings[lowest_bit(candidates)].state)) > 0:
            return True
        candidates &= candidates - 1
    return False


cdef void recruit(Pool* pool, Posting* posting) noexcept nogil:
    """Wake at most two: each does the same when it joins, so a wide pool wakes as a tree."""
    cdef int _child
    cdef int64_t idle
    for _child in range(2):
        # In this order: a worker takes a seat before it stops counting as idle.
        idle = load_seq(&pool.idle)
        if free_seats(load_seq(&posting.state)) <= idle or not wake_one(pool):
            return


cdef void close_posting(Pool* pool, Posting* posting) noexcept nogil:
    """Only the poster and counted helpers call this, so the posting cannot be reused meanwhile."""
    if load_seq(&posting.state) & OPEN and and_seq(&posting.state, ~OPEN) & OPEN:
        and_seq(&pool.open_postings, ~(<uint64_t>1 << (posting - &pool.postings[0])))


cdef bint help_with_loop(Pool* pool, Worker* worker, Context* own, Condition done, void* argument,
                         int64_t deadline) noexcept nogil:
    """Join one open loop. All but idle workers keep to bounded loops and those of their own run."""
    cdef uint64_t candidates = load_seq(&pool.open_postings)
    cdef Posting* posting
    cdef int64_t state
    cdef Job* job
    cdef Span span
    cdef int seat
    while True:
        if candidates == 0:
            return False
        posting = &pool.postings[lowest_bit(candidates)]
        state = load_seq(&posting.state)
        if free_seats(state) <= 0 or not (worker != NULL or state & BOUNDED
                                          or load_relaxed(&posting.context) == <int64_t>own):
            candidates &= candidates - 1
        elif replace_seq(&posting.state, state, state + 1):
            break
    job = posting.job
    seat = state & HELPERS
    if worker != NULL:
        seat = worker.index
        add_seq(&pool.idle, -1)
        staff_tasks(pool)
    if job.wakes and free_seats(state + 1) > 0:
        recruit(pool, posting)
    if job.span_name != NULL:
        open_span(&span, job.span_name)
    cdef int home = 1 + seat % (job.lane_count - 1)
    cdef uint64_t own_mode = swap_float_mode(job.float_mode)
    cdef bint exhausted = take_chunks(job, home, done, argument, deadline)
    swap_float_mode(own_mode)
    if job.span_name != NULL:
        close_span(&span, 0)
    if exhausted:
        close_posting(pool, posting)
    if worker != NULL:
        add_seq(&pool.idle, 1)  # before leaving, so that the poster's next loop counts on it
    if add_seq(&posting.state, -1) & (POSTER_ASLEEP | HELPERS) == POSTER_ASLEEP | 1:
        wake(&posting.state, 1)
    if not exhausted and done(argument):
        recruit(pool, posting)
    return True


cdef bint helpers_have_left(void* posting) noexcept nogil:
    return load_seq(&(<Posting*>posting).state) & HELPERS == 0


cdef void wait_for_helpers(Pool* pool, Posting* posting, Context* context) noexcept nogil:
    cdef int64_t state, idle_since = 0, waited
    cdef int _look
    while True:
        for _look in range(64):
            if helpers_have_left(posting):
                return
            relax()
        is_interrupted(context)
        if help_with_loop(pool, NULL, context, helpers_have_left, posting,
                          coarse_now() + POLL_NANOSECONDS) or idle_since == 0:
            idle_since = now()
        waited = now() - idle_since
        if waited > SPIN_NANOSECONDS:
            state = or_seq(&posting.state, POSTER_ASLEEP) | POSTER_ASLEEP
            if state & HELPERS:  # naps grow, since a helper may yet post a loop of its own
                sleep_while(&posting.state, state, min(waited, <int64_t>POLL_NANOSECONDS))


cdef Posting* claim_posting(Pool* pool) noexcept nogil:
    cdef int probe
    cdef Posting* posting
    for probe in range(POSTINGS):
        posting = &pool.postings[(scatter(this_thread()) + probe) % POSTINGS]
        if load_relaxed(&posting.state) == 0 and replace_seq(&posting.state, 0, CLAIMED):
            return posting
    return NULL


cdef bint is_worth_waking(Pool* pool, int threads, double cost) noexcept nogil:
    """A small loop wakes sleepers only on the heels of another: they would spin between them."""
    cdef int64_t moment, previous
    if cost >= WAKE_COST * (<double>share_cost() / (128 << 10)):
        return True
    if load_relaxed(&pool.idle) >= threads - 1:
        return False
    moment = now()
    previous = load_relaxed(&pool.last_unaided)
    store_relaxed(&pool.last_unaided, moment)
    return moment - previous < SPIN_NANOSECONDS


cdef int run_job(Job* job, double cost, bint bounded) noexcept nogil:
    """Run units [job.first, job.end). A negative cost is unknown."""
    cdef Pool* pool = <Pool*>job.context.pool
    cdef Lane lanes[MOST_LANES]
    cdef Posting* posting = NULL
    cdef int threads = min(<int64_t>pool_width(pool), job.end - job.first)
    if 0 <= cost < <double>threads * share_cost():
        threads = max(<int>(cost / share_cost()), 1)
    if threads > 1:
        job.wakes = cost < 0 or is_worth_waking(pool, threads, cost)
        if job.wakes or load_relaxed(&pool.idle) > 0:
            posting = claim_posting(pool)
    deal(job, lanes, 1 if posting == NULL else threads, cost)
    if posting == NULL:
        take_chunks(job, 0, NULL, NULL, 0)
        return load_relaxed(&job.stopped)

    job.span_name = current_span_name() if is_tracing() else NULL
    job.float_mode = float_mode()
    posting.job = job
    store_relaxed(&posting.context, <int64_t>job.context)
    # The bit is set first, so that a helper that closes the posting clears it last.
    or_seq(&pool.open_postings, <uint64_t>1 << (posting - &pool.postings[0]))
    store_seq(&posting.state,
              CLAIMED | OPEN | (BOUNDED if bounded else 0) | (threads - 1) << SEATS_SHIFT)
    if job.wakes:
        recruit(pool, posting)
    take_chunks(job, 0, NULL, NULL, 0)
    close_posting(pool, posting)
    wait_for_helpers(pool, posting, job.context)
    store_seq(&posting.state, 0)
    return load_relaxed(&job.stopped)


cdef int parallel_for(Context* context, Body body, void* argument, int64_t count,
                      int64_t cost) noexcept nogil:
    cdef Job job
    if count <= 0:
        return 0
    if cost // 2 < share_cost() and cost <= CHUNK_COST:
        return body(argument, 0, count)
    open_job(&job, context, body, argument, count, False)
    return run_job(&job, cost, True)


cdef void learn(Meter* meter, int64_t nanoseconds, int64_t units) noexcept nogil:
    """Rise at once and fall by steps: too many threads cost less than too few."""
    cdef int64_t measured = <int64_t>(1000.0 * nanoseconds / units) + 1
    cdef int64_t before = load_relaxed(&meter.picoseconds)
    store_relaxed(&meter.picoseconds, max(measured, measured + (before - measured) // 4))


cdef inline double expected_cost(const Meter* meter, int64_t count) noexcept nogil:
    cdef int64_t picoseconds = load_relaxed(&meter.picoseconds)
    return <double>count * picoseconds * (BYTES_PER_NANOSECOND / 1000.0) if picoseconds else -1


cdef int measured_for(Context* context, Body body, void* argument, int64_t count, Meter* meter,
                      bint bounded) noexcept nogil:
    global dice
    cdef Job job
    cdef int64_t start = 0, tick = 0, done = 0
    cdef int status
    if count <= 0:
        return 0
    cdef double cost = expected_cost(meter, count)
    if 0 <= cost < 2 * share_cost():
        dice = dice * 6364136223846793005ULL + 1
        if cost > UNTIMED_COST or dice >> 59 == 0:
            start = now()
        if not bounded:
            # With other arguments the same kernel may take far longer, so a sixteenth goes first.
            tick = coarse_now()
            done = (count + 15) // 16
            status = body(argument, 0, done)
            if status:
                return status
        if bounded or coarse_now() == tick:
            status = body(argument, done, count) if done < count else 0
            if start and not status:
                learn(meter, now() - start, count)
            return status
        cost = -1
        store_relaxed(&meter.picoseconds, 0)
        if done == count:
            return 0
    # Timed chunks shrink towards the end, which a short loop of even units pays for only sometimes.
    dice = dice * 6364136223846793005ULL + 1
    open_job(&job, context, body, argument, count,
             not (bounded and 0 <= cost < 4 * CHUNK_COST and dice >> 60))
    job.first = done
    status = run_job(&job, cost if bounded or cost < 4 * CHUNK_COST else -1, bounded)
    if job.timed and not status:
        learn(meter, load_relaxed(&job.timed_nanoseconds), load_relaxed(&job.timed_units))
    return status
