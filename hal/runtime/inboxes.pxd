# The tasks that wait for a thread, in stripes so that their sources share no lock. All zeros is
# empty.
from libc.stdint cimport uint64_t

from hal.native.sync cimport (
    add_seq, and_seq, Atomic, LineGap, load_relaxed, load_seq, lowest_bit, or_seq, scatter,
    store_relaxed,
)
from hal.runtime.lock cimport lock, Lock, unlock


# Work that one thread starts and sees through. The pusher owns it until `run` is called.
cdef struct Task:
    Task* next
    # May return another task of the same pool, to be run next.
    Task* (*run)(Task*) noexcept nogil
    bint brief  # a waiting thread may run it


cdef enum:
    INBOXES = 64


cdef struct Inbox:
    Lock lock
    Task* first
    Task* last
    LineGap gap


cdef struct Inboxes:
    # These two are sequentially consistent, and change under the lock of the inbox concerned.
    Atomic full  # a bit for each
    Atomic tasks
    LineGap after_counts
    Atomic turn  # relaxed: where to look first, so that none starves
    LineGap after_turn
    Inbox each[INBOXES]


cdef inline void push_task(Inboxes* inboxes, Task* task, uint64_t source) noexcept nogil:
    cdef uint64_t index = scatter(source)
    cdef Inbox* inbox = &inboxes.each[index]
    task.next = NULL
    lock(&inbox.lock)
    if inbox.first == NULL:
        inbox.first = task
        or_seq(&inboxes.full, <uint64_t>1 << index)
    else:
        inbox.last.next = task
    inbox.last = task
    add_seq(&inboxes.tasks, 1)
    unlock(&inbox.lock)


cdef inline Task* pop_task(Inboxes* inboxes, bint only_brief) noexcept nogil:
    cdef uint64_t later, full = load_seq(&inboxes.full)
    cdef int index
    cdef Inbox* inbox
    cdef Task* task
    while full:
        later = full & ~<uint64_t>0 << load_relaxed(&inboxes.turn)
        index = lowest_bit(later if later else full)
        full &= ~(<uint64_t>1 << index)
        inbox = &inboxes.each[index]
        lock(&inbox.lock)
        task = inbox.first
        if task != NULL and (task.brief or not only_brief):
            inbox.first = task.next
            if inbox.first == NULL:
                and_seq(&inboxes.full, ~(<uint64_t>1 << index))
            add_seq(&inboxes.tasks, -1)
            unlock(&inbox.lock)
            if full:
                store_relaxed(&inboxes.turn, (index + 1) % INBOXES)
            return task
        unlock(&inbox.lock)
    return NULL
