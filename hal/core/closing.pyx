"""What becomes of queued work when a queue or device closes, at exit, and after fork."""
from libc.stdint cimport INT64_MAX

from hal.core cimport waiting
from hal.core.agenda cimport Agenda, empty_agenda
from hal.core.blame cimport fail_because
from hal.core.graph cimport FINISHED, lock_of, Node
from hal.core.ledger cimport Handle, Ledger, ledgers
from hal.core.outlook cimport blocked_calls, Outlook
from hal.core.reports cimport leave_telling_to_parent, tell_all_untold, tell_if_untold
from hal.core.retirement cimport retire_all
from hal.core.run cimport CANCELLED
from hal.core.schedule cimport advance, cancel, carry_out
from hal.core.waiting cimport current_call, set_current_call, wait_for_node
from hal.native.sync cimport now, store_seq
from hal.runtime.interpreter cimport close_python
from hal.runtime.lock cimport lock, unlock
from hal.runtime.service cimport has_chores
from hal.runtime.tuning cimport POLL_NANOSECONDS

import atexit
import os
from time import sleep

from hal.core.errors import FailedPreconditionError


cdef int require_outside_calls_of(list closed_ledgers) except -1:
    caller = current_call()
    for ledger in closed_ledgers:
        if caller is not None and (<Ledger>ledger).line.serial == caller[0]:
            raise FailedPreconditionError("a queued call cannot close its own queue or device")
    return 0


cdef list work_of(list handles, list owners):
    cdef set serials = {(<Ledger>ledger).line.serial for ledger in owners}
    return [handle for handle in handles if (<Handle>handle).node.line.serial in serials]


cdef bint finish_what_can_run(list owners) except -1:
    """Wait a while for work that can run, and return whether there was any."""
    cdef list able = work_of(Outlook(current_call(), False).finishing(), owners)
    # Only a while: a call may since have blocked on something that never comes.
    cdef long long deadline = now() + 4 * <long long>POLL_NANOSECONDS + 10_000 * len(able)
    for handle in reversed(able):
        if not wait_for_node((<Handle>handle).node, deadline):
            break
    return len(able) > 0


cdef bint cancel_the_rest(list owners, const char* why) except -1:
    cdef bint any_cancelled = False
    cdef Outlook outlook = Outlook(current_call(), False)
    for handle in work_of(outlook.stalled(), owners):
        any_cancelled |= cancel((<Handle>handle).node, CANCELLED, why, True)
    return any_cancelled


cdef bint has_work(list owners) except -1:
    return any([(<Ledger>ledger).last_unsettled(INT64_MAX) is not None for ledger in owners])


cdef int drain(list closed_ledgers, const char* why) except -1:
    while has_work(closed_ledgers) and (finish_what_can_run(closed_ledgers)
                                        or cancel_the_rest(closed_ledgers, why)):
        pass
    retire_all()
    for ledger in closed_ledgers:
        for failure in (<Ledger>ledger).failures():
            tell_if_untold((<Handle>failure).node.root)
    return 0


@atexit.register
def finish_at_exit():
    cdef list everything = list(ledgers.values())
    cdef long long patience = 0
    waiting.exiting = True
    try:
        while has_work(everything) or has_chores():
            if not finish_what_can_run(everything) and (
                    has_chores() or not cancel_the_rest(everything, "the process exited first")):
                sleep(0.001)  # a callback may yet give the signal that other work waits for
        retire_all()
        tell_all_untold()
        patience = 40 * <long long>POLL_NANOSECONDS  # for threads that are on their way out
    finally:
        with nogil:
            close_python(now() + patience)


def fail_inherited_work():
    cdef Agenda agenda = empty_agenda()
    cdef Node* node
    cdef list inherited = []
    for ledger in list(ledgers.values()):
        inherited += (<Ledger>ledger).unsettled(0)
    set_current_call(NULL)
    blocked_calls.clear()
    leave_telling_to_parent()
    for handle in inherited:  # all of it first, so that no failure lets other work start
        node = (<Handle>handle).node
        node.listeners = NULL  # the parent calls them
        if not node.failed and node.phase != FINISHED:
            store_seq(&node.was_told, 1)
            fail_because(node, CANCELLED, "it was pending when the process forked", &agenda)
        node.poisons = False
        node.phase = FINISHED
    for handle in inherited:
        node = (<Handle>handle).node
        lock(lock_of(node.line))
        advance(node, &agenda)
        unlock(lock_of(node.line))
    carry_out(&agenda)


os.register_at_fork(after_in_child=fail_inherited_work)
