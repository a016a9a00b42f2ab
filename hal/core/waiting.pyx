"""Every blocking wait: it helps, spins briefly, sleeps, and answers Ctrl-C."""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX

from hal.core.backend cimport host
from hal.core.goal cimport is_lost, is_met
from hal.core.graph cimport bell_at, listeners_in_transit, name_of_node, open_gates, USER_SIGNAL
from hal.core.outlook cimport (
    Blockage, blocked_calls, enter_blockage, key_of, lasting_blockages, leave_blockage,
    new_blockage, Outlook, outlook_of_running, source_of,
)
from hal.core.review cimport first_review, put_off, Review
from hal.native.sync cimport (
    add_relaxed, coarse_now, load_seq, now, or_seq, relax, scatter, sched_yield, sleep_while,
    this_thread,
)
from hal.runtime.interpreter cimport is_main_thread
from hal.runtime.pool cimport Pool, pool_help
from hal.runtime.service cimport (
    add_blocked_chores, has_unblocked_chores, is_service_thread, retry_staffing,
)
from hal.runtime.tuning cimport POLL_NANOSECONDS, SPIN_NANOSECONDS

from hal.core.errors import FailedPreconditionError, ResourceExhaustedError


cdef extern from *:
    """
    static _Thread_local void *call_here;
    static _Thread_local int64_t short_of_threads_since;
    """
    void* call_here
    int64_t short_of_threads_since  # 0 unless the last attempt to start one failed

cdef enum:
    # How long a call or callback may keep its thread to wait, while others can get none.
    THREAD_SHORTAGE_NANOSECONDS = 2_000_000_000


cdef struct Wait:
    const Goal* goals
    int64_t count
    int64_t deadline
    int64_t met  # an index, or `count`
    Pool* pool  # to help
    int64_t spin_until
    int64_t watched  # so many goals before `goals` end the wait too, soon after one is lost


cdef inline Wait new_wait(const Goal* goals, int64_t count, int64_t deadline) noexcept:
    cdef Wait wait = Wait(goals, count, deadline, count, host.pool, now() + SPIN_NANOSECONDS, 0)
    if goals.node != NULL and goals.node.line.pool != NULL:
        wait.pool = goals.node.line.pool
    return wait


cdef bint is_over(void* argument) noexcept nogil:
    cdef Wait* wait = <Wait*>argument
    wait.met = 0
    while wait.met < wait.count and not is_met(wait.goals + wait.met):
        wait.met += 1
    return wait.met < wait.count


cdef void sleep_until(Wait* wait, int64_t until) noexcept nogil:
    """Either the signaller sees this thread's bit, or this thread sees what it changed."""
    cdef int bell = scatter(this_thread())
    cdef int64_t index, rings = load_seq(bell_at(bell))
    cdef const Goal* goal
    for index in range(wait.count):
        goal = wait.goals + index
        or_seq(&goal.node.watchers if goal.node != NULL else &goal.timeline.watchers,
               <int64_t>(<unsigned long long>1 << bell))
    if not is_over(wait):
        sleep_while(bell_at(bell), rings, max(until - now(), 0))


cdef bint wait_a_while(Wait* wait, int64_t until) noexcept nogil:
    cdef int64_t moment
    cdef int looks = 0
    while not is_over(wait):
        moment = now()
        if moment >= until:
            return False
        if pool_help(wait.pool, is_over, wait, coarse_now() + until - moment):
            wait.spin_until = now() + SPIN_NANOSECONDS
        elif moment >= wait.spin_until:
            sleep_until(wait, until)
        else:
            looks += 1
            relax()
            if looks % 64 == 0:
                sched_yield()  # in case it shares a core with the thread that it waits for
    return True


cdef bint any_is_lost(const Goal* goals, int64_t count) noexcept:
    cdef int64_t index
    for index in range(count):
        if is_lost(goals + index):
            return True
    return False


cdef bint block(Wait* wait, int64_t until) except -1:
    """Return whether the wait is over."""
    if not is_service_thread():
        return sleep_until_over(wait, until)
    add_blocked_chores(1)
    try:
        return sleep_until_over(wait, until)
    finally:
        add_blocked_chores(-1)


cdef bint sleep_until_over(Wait* wait, int64_t until) except -1:
    # Other threads run no signal handlers, and wake only to see whether the process is exiting.
    cdef int64_t nap = (2 if is_main_thread() or wait.watched else 10) * <int64_t>POLL_NANOSECONDS
    cdef bint is_done
    while True:
        with nogil:
            is_done = wait_a_while(wait, min(until, now() + nap))
        if is_done or any_is_lost(wait.goals - wait.watched, wait.watched):
            return True
        PyErr_CheckSignals()
        require_threads()
        if exiting and is_service_thread():
            require_something_running(wait)
        if now() >= until:
            return False


cdef int require_threads() except -1:
    """A service thread may be waiting for the very call that can get no thread to run on."""
    global short_of_threads_since
    if retry_staffing() or not is_service_thread():
        short_of_threads_since = 0
    elif short_of_threads_since == 0:
        short_of_threads_since = now()
    elif now() - short_of_threads_since > THREAD_SHORTAGE_NANOSECONDS:
        short_of_threads_since = 0
        raise ResourceExhaustedError("the system refuses to start a thread for other calls or "
                                     "callbacks, so this one must give up its own and cannot wait")
    return 0


cdef int require_something_running(Wait* wait) except -1:
    """At exit only other work, or a callback that follows it, can still give a signal."""
    cdef int64_t started_before, started
    # Work starts callbacks and callbacks start work, so no callback may come and go meanwhile.
    if (has_unblocked_chores(&started_before) or outlook_of_running(current_call()).running()
            or load_seq(&listeners_in_transit) or has_unblocked_chores(&started)
            or started != started_before or is_over(wait)):
        return 0
    raise FailedPreconditionError("the process is exiting, and nothing is left to end this wait")


cdef bint host_can_end(const Wait* wait) noexcept:
    """Whether a goal is a user event, or of a semaphore that no queued work is to signal."""
    cdef const Goal* goal
    cdef int64_t index
    for index in range(wait.count):
        goal = wait.goals + index
        if (load_seq(&goal.timeline.signallers) == 1 if goal.node == NULL
                else goal.node.work == USER_SIGNAL):
            return True
    return False


cdef bint can_end(Wait* wait, Outlook outlook) except -1:
    cdef int64_t index
    for index in range(wait.count):
        if outlook.will_happen(source_of(wait.goals + index)):
            return True
    return is_over(wait)


cdef int require_hope(Wait* wait, tuple caller) except -1:
    """Refuse a wait that this call itself is in the way of."""
    if (host_can_end(wait) or can_end(wait, outlook_of_running(caller))  # these are cheaper
            or can_end(wait, Outlook(caller, True))):
        return 0
    blockage = blocked_calls.pop(caller, None)
    # Looking again rules out a change since the first look, such as another call giving up.
    if (can_end(wait, Outlook(None, True)) and not can_end(wait, Outlook(caller, True))
            and not is_over(wait)):
        raise FailedPreconditionError(
            "this wait would never end: it is inside a queued call, and waits for work that "
            "cannot finish until that call returns")
    if blockage is not None:
        blocked_calls[caller] = blockage
    return 0


cdef bint block_while_hopeful(Wait* wait, tuple caller) except -1:
    """Most waits are short, and pay for no look at all pending work."""
    cdef Review review = first_review()
    cdef int64_t began = 0
    while not block(wait, min(wait.deadline, review.due)):
        if began == 0 and wait.deadline == INT64_MAX:
            add_relaxed(&lasting_blockages, 1)
        began = now()
        require_hope(wait, caller)
        if now() >= wait.deadline:
            return False
        put_off(&review, began)
    return True


cdef bint wait_for(Wait* wait) except -1:
    """Return whether the wait is over."""
    if is_over(wait):
        return True
    cdef tuple caller = current_call()
    if wait.deadline != INT64_MAX:
        if caller is None or now() >= wait.deadline:
            return block(wait, wait.deadline)
        return block_while_hopeful(wait, caller)
    # Only a thread that waits for gated work asks who is blocked, so most waits need not say.
    if (caller is None and not load_seq(&open_gates) and not blocked_calls
            and block(wait, now() + POLL_NANOSECONDS)):
        return True
    cdef Blockage blockage = new_blockage(wait.goals, wait.count)
    try:
        enter_blockage(blockage, caller)
        return block(wait, INT64_MAX) if caller is None else block_while_hopeful(wait, caller)
    finally:
        blockage.end()
        leave_blockage(caller)


cdef int64_t wait_for_any(const Goal* goals, int64_t count, int64_t deadline) except -1:
    if is_met(goals):
        return 0
    cdef Wait wait = new_wait(goals, count, deadline)
    wait_for(&wait)
    return wait.met


cdef bint wait_for_node(Node* node, int64_t deadline) except -1:
    cdef Goal goal = Goal(node, NULL, 0)
    return wait_for_any(&goal, 1, deadline) == 0


cdef int64_t wait_for_all(const Goal* goals, int64_t count, int64_t deadline) except -1:
    cdef Wait wait
    cdef int64_t index
    for index in reversed(range(count)):  # the last is likely to end last: then one sleep does
        if not is_met(goals + index):
            wait = new_wait(goals + index, 1, deadline)
            wait.watched = index
            if not wait_for(&wait):
                return index
        if is_lost(goals + index) or not is_met(goals + index):  # then a watched one is lost
            break
    return count


cdef bint keep_waiting_for(Node* node, int64_t deadline, bint spins) except -1:
    cdef Goal goal = Goal(node, NULL, 0)
    cdef Wait wait = new_wait(&goal, 1, deadline)
    if not spins:
        wait.spin_until = 0
    return block(&wait, deadline)


cdef void set_current_call(Node* node) noexcept:
    global call_here
    call_here = node


cdef tuple current_call():
    return None if call_here == NULL else key_of(name_of_node(<Node*>call_here))


cdef bint is_in_earlier_call() noexcept:
    return call_here != NULL and not (<Node*>call_here).came_during_exit
