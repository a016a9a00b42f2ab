"""The lifetimes and locks of queued work."""
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from hal.native.sync cimport (
    LineGap, lowest_bit, pthread_atfork, replace_seq, store_relaxed, swap_seq, wake,
)
from hal.runtime.lock cimport lock, unlock
from hal.runtime.pool cimport pool_hold, pool_let_go
from hal.runtime.service cimport defer
from hal.runtime.tuning cimport RETIRE_NANOSECONDS

from hal.core.errors import ResourceExhaustedError

cdef enum:
    STRIPES = 64
    # The calls of one ASYNC queue that run at once, each on a thread of its own.
    MOST_CALLS = 64


cdef struct Stripe:
    Lock lock
    LineGap gap


cdef struct Bell:
    Atomic rings
    LineGap gap

# Lines and timelines share these locks, so that fork can take them all.
cdef Stripe line_stripes[STRIPES]
cdef Stripe timeline_stripes[STRIPES]
cdef Bell bells[STRIPES]
cdef Atomic last_serial
cdef Atomic retired
cdef Atomic failed
cdef Atomic sweep_is_asked_for


cdef Lock* lock_of(const Line* line) noexcept nogil:
    return &line_stripes[line.serial % STRIPES].lock


cdef Lock* timeline_lock(const Timeline* timeline) noexcept nogil:
    return &timeline_stripes[timeline.serial % STRIPES].lock


cdef uint64_t new_serial() noexcept nogil:
    return add_seq(&last_serial, 1) + 1


cdef void* allocate_zeroed(size_t size) except NULL:
    cdef void* memory = malloc(size)
    if memory == NULL:
        raise ResourceExhaustedError("no memory to queue more work")
    return memset(memory, 0, size)


cdef Line* new_line(Pool* pool) except NULL:
    cdef Line* line = <Line*>allocate_zeroed(sizeof(Line))
    store_relaxed(&line.references, 1)
    line.serial = new_serial()
    line.calls.width = MOST_CALLS
    line.callbacks.width = 1
    line.pool = pool
    if pool != NULL:
        pool_hold(pool)
    return line


cdef void release_line(Line* line) noexcept nogil:
    if add_seq(&line.references, -1) == 1:
        if line.pool != NULL:
            pool_let_go(line.pool)
        free(line)


cdef Node* new_node(Line* line, Work work, int64_t edge_count, int64_t signal_count) except NULL:
    cdef Node* node = <Node*>allocate_zeroed(
        sizeof(Node) + edge_count * sizeof(Edge) + signal_count * sizeof(Signal))
    store_relaxed(&node.references, 1)
    add_seq(&line.references, 1)
    node.line = line
    node.work = work
    node.waiting = 1 + edge_count
    node.edges, node.edge_count = <Edge*>(node + 1), edge_count
    node.signals, node.signal_count = <Signal*>(node.edges + edge_count), signal_count
    return node


cdef void release_node(Node* node) noexcept nogil:
    cdef Node* blamed
    while node != NULL and add_seq(&node.references, -1) == 1:
        if load_seq(&node.has_report):
            if push_retired(node):  # with no references, which tells the sweep to bury it
                ask_for_sweep()
            return
        blamed = node.blame
        release_line(node.line)
        free(node.run)
        free(node.implicit_edges)
        free(node.intervals)
        free(node)
        node = blamed


cdef bint push_retired(Node* node) noexcept nogil:
    while True:
        node.next_retired = <Node*>load_seq(&retired)
        if replace_seq(&retired, <int64_t>node.next_retired, <int64_t>node):
            return not load_seq(&sweep_is_asked_for) and not swap_seq(&sweep_is_asked_for, 1)


cdef void ask_for_sweep() noexcept nogil:
    defer(&sweep, RETIRE_NANOSECONDS)


cdef void begin_sweep() noexcept nogil:
    swap_seq(&sweep_is_asked_for, 0)


cdef Node* take_retired() noexcept nogil:
    return <Node*>swap_seq(&retired, 0) if load_seq(&retired) else NULL


cdef void push_failed(Node* node) noexcept nogil:
    add_seq(&lost_write_count, 1)
    hold_node(node)
    while True:
        node.next_failed = <Node*>load_seq(&failed)
        if replace_seq(&failed, <int64_t>node.next_failed, <int64_t>node):
            return


cdef Node* take_failed() noexcept nogil:
    return <Node*>swap_seq(&failed, 0)


cdef Atomic* bell_at(int index) noexcept nogil:
    return &bells[index].rings


cdef void ring(uint64_t chosen) noexcept nogil:
    while chosen:
        add_seq(bell_at(lowest_bit(chosen)), 1)
        wake(bell_at(lowest_bit(chosen)), 1 << 30)
        chosen &= chosen - 1


cdef void lock_all() noexcept nogil:
    cdef int index
    for index in range(STRIPES):
        lock(&line_stripes[index].lock)
    for index in range(STRIPES):
        lock(&timeline_stripes[index].lock)


cdef void unlock_all() noexcept nogil:
    cdef int index
    for index in range(STRIPES):
        unlock(&timeline_stripes[index].lock)
        unlock(&line_stripes[index].lock)


cdef void unlock_all_in_child() noexcept nogil:
    # The threads that were to see to these are gone.
    begin_sweep()
    store_relaxed(&listeners_in_transit, 0)
    unlock_all()


pthread_atfork(lock_all, unlock_all, unlock_all_in_child)
