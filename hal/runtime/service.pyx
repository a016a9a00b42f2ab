"""Threads that do what needs the GIL: callbacks, and dropping references.

A chore never waits for a blocked one: another thread starts instead. Threads end when idle.
"""
from libc.string cimport memset

from hal.native.sync cimport (
    add_seq, Atomic, load_relaxed, name_thread, now, pthread_atfork, sleep_while, start_thread,
    wake,
)
from hal.runtime.interpreter cimport (
    drop_thread_state, enter_python, is_python_closed, lasting_thread_state, leave_python,
)
from hal.runtime.lock cimport lock, Lock, unlock


cdef extern from *:
    """static _Thread_local int serves_here;"""
    bint serves_here

cdef enum:
    IDLE_NANOSECONDS = 1_000_000_000  # starting a thread again costs tens of microseconds
    RETRY_NANOSECONDS = 10_000_000  # until a thread asks again for memory


cdef struct Service:
    Lock lock  # guards all of this
    Atomic bell  # counts the wakes
    Strand ready  # used as a plain list
    Chore* deferred
    int64_t due
    int threads
    int available  # threads that are not in a chore
    int sleeping  # of those
    int unfinished  # posted chores, and the deferred one once it has started
    int active  # of those, the ones that do not wait in their strand
    int blocked  # of those, the ones that are in one of hal's waits
    int64_t started
    int64_t reservations  # while there are any, the last available thread does not end

cdef Service service
cdef int64_t generation = 0


cdef void push(Strand* strand, Chore* chore) noexcept nogil:
    chore.next = NULL
    if strand.first == NULL:
        strand.first = chore
    else:
        strand.last.next = chore
    strand.last = chore


cdef Chore* pop(Strand* strand) noexcept nogil:
    cdef Chore* chore = strand.first
    if chore != NULL:
        strand.first = chore.next
    return chore


cdef bint add_thread() noexcept nogil:
    """The lock is held, so that nobody counts on a thread that then fails to start."""
    if start_thread(serve, NULL) != 0:
        return False
    service.threads += 1
    service.available += 1
    return True


cdef bint staff_and_unlock() noexcept nogil:
    """See that a thread will look at whatever is waiting, and return false if none can start."""
    cdef bint needed = service.ready.first != NULL or service.deferred != NULL
    cdef bint wakes = needed and service.available == service.sleeping > 0
    cdef bint is_staffed = not needed or service.available > 0 or add_thread()
    add_seq(&service.bell, wakes)
    unlock(&service.lock)
    if wakes:
        wake(&service.bell, 1)
    return is_staffed


cdef int64_t reserve_thread() noexcept nogil:
    lock(&service.lock)
    cdef bint has_thread = service.threads > 0 or add_thread()
    service.reservations += has_thread
    unlock(&service.lock)
    return generation + 1 if has_thread else 0


cdef void cancel_reservation(int64_t reservation) noexcept nogil:
    if reservation == generation + 1:  # or else it was made before a fork
        lock(&service.lock)
        service.reservations -= 1
        unlock(&service.lock)


cdef void post(Chore* chore) noexcept nogil:
    cdef Strand* strand = chore.strand
    lock(&service.lock)
    service.unfinished += 1
    if strand != NULL and strand.generation != generation:
        strand[0] = Strand(strand.width, 0, generation, NULL, NULL)
    if strand != NULL and strand.running == strand.width:
        push(strand, chore)
        unlock(&service.lock)
        return
    if strand != NULL:
        strand.running += 1
    service.active += 1
    push(&service.ready, chore)
    staff_and_unlock()


cdef void defer(Chore* chore, int64_t delay) noexcept nogil:
    lock(&service.lock)
    if service.deferred != NULL and service.available:
        unlock(&service.lock)
        return
    service.deferred = chore
    service.due = now() + delay
    staff_and_unlock()


cdef bint retry_staffing() noexcept nogil:
    lock(&service.lock)
    cdef bint has_ready = service.ready.first != NULL
    if service.available:
        unlock(&service.lock)
        return True
    return staff_and_unlock() or not has_ready


cdef int count_active_chores(int64_t* started) noexcept nogil:
    lock(&service.lock)
    cdef int active = service.active
    started[0] = service.started
    unlock(&service.lock)
    return active


cdef void add_blocked_chores(int change) noexcept nogil:
    lock(&service.lock)
    service.blocked += change
    unlock(&service.lock)


cdef bint has_unblocked_chores(int64_t* started) noexcept nogil:
    lock(&service.lock)
    cdef bint found = service.active > service.blocked
    started[0] = service.started
    unlock(&service.lock)
    return found


cdef bint has_chores() noexcept nogil:
    lock(&service.lock)
    cdef bint any_left = service.unfinished > 0
    unlock(&service.lock)
    return any_left


cdef bint is_service_thread() noexcept nogil:
    return serves_here


cdef inline bint deferred_is_due() noexcept nogil:
    return service.deferred != NULL and now() >= service.due


cdef bint wait_for_chores() noexcept nogil:
    """Return false, no longer counted as available, after a long time without any."""
    cdef int64_t ticket, until, give_up = now() + IDLE_NANOSECONDS
    lock(&service.lock)
    while service.ready.first == NULL and not deferred_is_due():
        if service.deferred == NULL and now() >= give_up:
            if service.available > 1 or service.reservations == 0:
                service.available -= 1
                service.threads -= 1
                unlock(&service.lock)
                return False
            give_up = now() + IDLE_NANOSECONDS
        until = service.due if service.deferred != NULL else give_up
        ticket = load_relaxed(&service.bell)
        service.sleeping += 1
        unlock(&service.lock)
        sleep_while(&service.bell, ticket, max(until - now(), 0))
        lock(&service.lock)
        service.sleeping -= 1
    unlock(&service.lock)
    return True


cdef void run_chores() noexcept:
    """A chore is taken only with the GIL in hand, so threads that queue for it are available."""
    cdef Chore* chore
    cdef Strand* strand
    cdef int64_t started_in
    while True:
        lock(&service.lock)
        if deferred_is_due():
            chore, service.deferred = service.deferred, NULL
            service.unfinished += 1
            service.active += 1
        else:
            chore = pop(&service.ready)
        if chore == NULL:
            unlock(&service.lock)
            return
        service.available -= 1
        service.started += 1
        staff_and_unlock()
        started_in = generation
        chore.run(chore)
        strand = chore.strand
        if strand != NULL and started_in == generation:
            lock(&service.lock)
            if strand.first == NULL:
                strand.running -= 1
            else:
                service.active += 1
                push(&service.ready, pop(strand))
            unlock(&service.lock)
        if chore.dispose != NULL:
            chore.dispose(chore)
        lock(&service.lock)
        service.available += 1
        service.unfinished -= started_in == generation
        service.active -= started_in == generation
        unlock(&service.lock)


cdef void run_chores_with_gil() noexcept with gil:
    run_chores()


cdef void* serve(void* unused) noexcept nogil:
    global serves_here
    serves_here = True
    name_thread("hal-callbacks")
    while lasting_thread_state() == NULL and not is_python_closed():
        sleep_while(&service.bell, load_relaxed(&service.bell), RETRY_NANOSECONDS)
    while wait_for_chores() and enter_python():
        run_chores_with_gil()
        leave_python()
    drop_thread_state()
    return NULL


cdef void forget_threads_and_chores() noexcept nogil:
    global generation
    memset(&service, 0, sizeof(service))
    service.threads = serves_here
    generation += 1


pthread_atfork(NULL, NULL, forget_threads_and_chores)
