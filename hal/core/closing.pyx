"""What becomes of queued work when a queue or device closes, at exit, and after fork."""
from libc.stdint cimport INT64_MAX

from hal.core cimport waiting
from hal.core.agenda cimport Agenda, empty_agenda
from hal.core.blame cimport fail_because, share_failure
from hal.core.graph cimport FINISHED, listeners_in_transit, lock_of, Node
from hal.core.guard cimport is_work_pending, wait_until_run
from hal.core.ledger cimport Handle, Ledger, ledgers
from hal.core.outlook cimport blocked_calls, blocked_threads, Outlook, outlook_of_running
from hal.core.reports cimport leave_telling_to_parent, tell_all_untold, tell_if_untold
from hal.core.retirement cimport retire_all, retire_line
from hal.core.run cimport CANCELLED
from hal.core.schedule cimport advance, cancel, carry_out
from hal.core.waiting cimport current_call, set_current_call
from hal.native.sync cimport load_seq, now, store_seq
from hal.runtime.interpreter cimport close_python
from hal.runtime.lock cimport lock, unlock
from hal.runtime.service cimport has_chores
from hal.runtime.tuning cimport POLL_NANOSECONDS

import atexit
import os
import sys
import threading
from time import sleep

from hal.core.errors import FailedPreconditionError


cdef int require_outside_calls_of(list closed_ledgers) except -1:
    caller = current_call()
    for ledger in closed_ledgers:
        if caller is not None and (<Ledger>ledger).line.serial == caller[0]:
            raise FailedPreconditionError("a queued call cannot close its own queue or device")
    return 0


cdef list everything():
    return list(ledgers.values())


cdef list work_of(list handles, list owners):
    cdef set serials = {(<Ledger>ledger).line.serial for ledger in owners}
    return [handle for handle in handles if (<Handle>handle).node.line.serial in serials]


cdef bint finish_what_can_run(list owners) except -1:
    """Return whether there was any such work."""
    cdef Outlook outlook = outlook_of_running(current_call())
    cdef list able = work_of(outlook.running(), owners)
    cdef bint found = len(able) > 0
    wait_until_run(outlook, able)
    return found


cdef bint cancel_the_rest(list owners, const char* why) except -1:
    """Return false only if one look shows nothing to cancel and nothing that can run."""
    cdef Outlook outlook = Outlook(current_call(), False)
    if work_of(outlook.running(), owners):  # another thread has given a signal
        return True
    cdef list stalled = work_of(outlook.stalled(), owners)
    for handle in stalled:
        cancel((<Handle>handle).node, CANCELLED, why, True)
    return len(stalled) > 0


cdef bint has_work(list owners) except -1:
    return any([(<Ledger>ledger).last_unsettled(INT64_MAX) is not None for ledger in owners])


cdef int drain(list closed_ledgers, const char* why) except -1:
    while has_work(closed_ledgers) and (finish_what_can_run(closed_ledgers)
                                        or cancel_the_rest(closed_ledgers, why)):
        pass
    return wind_up(closed_ledgers)


cdef int wind_up(list owners) except -1:
    retire_all()
    for ledger in owners:
        retire_line((<Ledger>ledger).line)
        for failure in (<Ledger>ledger).failures():
            tell_if_untold((<Handle>failure).node.root)
    return 0


cdef bint has_python_to_run() noexcept:
    return load_seq(&listeners_in_transit) or has_chores()  # in the order that listeners travel


@atexit.register
def finish_at_exit():
    cdef long long patience = 0
    cdef double pause = 0
    waiting.exiting = True
    try:
        # The count sees work that passes between queues, and their locks see out what is settling.
        while is_work_pending() or has_work(everything()) or has_python_to_run():
            if finish_what_can_run(everything()) or not has_python_to_run() and cancel_the_rest(
                    everything(), "the process exited first"):
                pause = 0
            else:  # a callback may yet give the signal that other work waits for
                pause = min(2 * pause + 0.0002, 0.05)
                sleep(pause)
        wind_up(everything())
        tell_all_untold()
        patience = 40 * <long long>POLL_NANOSECONDS  # for threads that are on their way out
    finally:
        with nogil:
            close_python(now() + patience)


def finish_without_exit_handlers():
    """A process that multiprocessing forked joins its threads and then calls os._exit."""
    multiprocessing = sys.modules.get("multiprocessing")
    if (multiprocessing is None or multiprocessing.parent_process() is None
            or multiprocessing.get_start_method(allow_none=True) == "spawn"):
        return
    if all([thread.daemon or thread is threading.current_thread()
            for thread in threading.enumerate()]):
        finish_at_exit()
    else:  # they have yet to be joined, and may queue more
        finish_what_can_run(everything())


cdef void fail_as_inherited(list handles, Agenda* agenda) noexcept:
    """Fail the nodes of one line, as one failure that holds up no new work."""
    cdef Node* first = NULL
    cdef Node* node
    for handle in handles:
        node = (<Handle>handle).node
        node.listeners = NULL  # the parent calls them
        if not node.failed and first != NULL:
            share_failure(node, first)
        elif not node.failed:
            first = node
            fail_because(node, CANCELLED, "it was pending when the process forked", agenda)
        store_seq(&node.root.was_told, 1)  # in the parent, if need be
        node.poisons = False
        node.phase = FINISHED


def fail_inherited_work():
    cdef Agenda agenda = empty_agenda()
    cdef Node* node
    cdef list lines = [(<Ledger>ledger).unsettled(0) for ledger in everything()]
    if current_call() is not None:
        waiting.exiting = False  # the parent may have been finishing the call on its way out
    set_current_call(NULL)
    blocked_calls.clear()
    blocked_threads.clear()
    leave_telling_to_parent()
    for handles in lines:  # all of it first, so that no failure lets other work start
        fail_as_inherited(handles, &agenda)
    for handles in lines:
        for handle in handles:
            node = (<Handle>handle).node
            lock(lock_of(node.line))
            advance(node, &agenda)
            unlock(lock_of(node.line))
    carry_out(&agenda)


os.register_at_fork(after_in_child=fail_inherited_work)
try:
    threading._register_atexit(finish_without_exit_handlers)  # as concurrent.futures does
except (AttributeError, RuntimeError):  # it is private; or hal is imported as the process exits
    pass
