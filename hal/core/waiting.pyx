"""Every blocking wait: it helps, spins briefly, sleeps, and answers Ctrl-C."""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX

from hal.core.backend cimport host
from hal.core.goal cimport is_met
from hal.core.graph cimport bell_at, name_of_node, PYTHON_CALL
from hal.core.ledger cimport Handle
from hal.core.outlook cimport Blockage, blocked_calls, key_of, Outlook, source_of
from hal.native.sync cimport (
    coarse_now, load_seq, now, or_seq, relax, scatter, sched_yield, sleep_while,
    this_thread,
)
from hal.runtime.interpreter cimport is_main_thread
from hal.runtime.pool cimport Pool, pool_help
from hal.runtime.service cimport is_service_thread, retry_staffing
from hal.runtime.tuning cimport POLL_NANOSECONDS, SPIN_NANOSECONDS

from hal.core.errors import FailedPreconditionError


cdef extern from *:
    """static _Thread_local void *call_here;"""
    void* call_here


cdef struct Wait:
    const Goal* goals
    int64_t count
    int64_t met  # an index, or `count`
    Pool* pool  # to help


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


cdef bint wait_a_while(Wait* wait, int64_t until, int64_t* spin_until) noexcept nogil:
    cdef int64_t moment
    cdef int looks = 0
    while not is_over(wait):
        moment = now()
        if moment >= until:
            return False
        if pool_help(wait.pool, is_over, wait, coarse_now() + until - moment):
            spin_until[0] = now() + SPIN_NANOSECONDS
        elif moment >= spin_until[0]:
            sleep_until(wait, until)
        else:
            looks += 1
            relax()
            if looks % 64 == 0:
                sched_yield()  # in case it shares a core with the thread that it waits for
    return True


cdef int64_t block(Wait* wait, int64_t deadline) except -1:
    # Other threads run no signal handlers, and wake only to see whether the process is exiting.
    cdef int64_t nap = (2 if is_main_thread() else 10) * <int64_t>POLL_NANOSECONDS
    cdef int64_t spin_until = now() + SPIN_NANOSECONDS
    cdef bint is_done
    while True:
        with nogil:
            is_done = wait_a_while(wait, min(deadline, now() + nap), &spin_until)
        if is_done:
            return wait.met
        PyErr_CheckSignals()
        retry_staffing()
        if exiting and is_service_thread():
            require_hope(wait, False)
        if now() >= deadline:
            return wait.met


cdef int require_hope(Wait* wait, bint hopeful) except -1:
    """Refuse a wait that only this thread could end or, unless `hopeful`, only the host."""
    cdef Outlook outlook = Outlook(current_call(), hopeful)
    cdef int64_t index
    for index in range(wait.count):
        if outlook.will_happen(source_of(wait.goals + index)) or is_met(wait.goals + index):
            return 0
    if hopeful:
        raise FailedPreconditionError(
            "this wait would never end: it is inside a queued call, and waits for work that "
            "cannot finish until that call returns")
    for handle in outlook.finishing():
        if (<Handle>handle).node.work == PYTHON_CALL:
            return 0  # it may yet give the signal
    raise FailedPreconditionError("the process is exiting, and nothing is left to end this wait")


cdef int64_t block_in_call(Wait* wait, int64_t deadline, bint persists) except -1:
    cdef Blockage blockage = Blockage.__new__(Blockage)
    if wait.count == 1 and (persists or deadline == INT64_MAX):
        blockage.goal = wait.goals[0]
    caller = current_call()
    blocked_calls[caller] = blockage
    try:
        if not persists:
            require_hope(wait, True)
        return block(wait, deadline)
    finally:
        blockage.end()
        blocked_calls.pop(caller, None)


cdef int64_t wait_for(const Goal* goals, int64_t count, int64_t deadline, bint persists) except -1:
    cdef Wait wait = Wait(goals, count, count, host.pool)
    if is_over(&wait):
        return wait.met
    if goals.node != NULL and goals.node.line.pool != NULL:
        wait.pool = goals.node.line.pool
    if call_here == NULL or now() >= deadline:
        return block(&wait, deadline)
    return block_in_call(&wait, deadline, persists)


cdef int64_t wait_for_any(const Goal* goals, int64_t count, int64_t deadline) except -1:
    return wait_for(goals, count, deadline, False)


cdef bint keep_waiting_for(Node* node, int64_t deadline) except -1:
    cdef Goal goal = Goal(node, NULL, 0)
    return wait_for(&goal, 1, deadline, True) == 0


cdef bint wait_for_node(Node* node, int64_t deadline) except -1:
    cdef Goal goal = Goal(node, NULL, 0)
    return wait_for_any(&goal, 1, deadline) == 0


cdef void set_current_call(Node* node) noexcept:
    global call_here
    call_here = node


cdef tuple current_call():
    return None if call_here == NULL else key_of(name_of_node(<Node*>call_here))
