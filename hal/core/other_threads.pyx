"""Whether any other thread could still complete a user event or signal a semaphore."""
from libc.stdint cimport int64_t

from hal.core cimport waiting
from hal.core.graph cimport listeners_in_transit, lock_of, Node, PYTHON_CALL
from hal.core.ledger cimport Handle
from hal.core.outlook cimport Blockage, blocked_threads, outlook_of_running
from hal.native.sync cimport load_seq, this_thread
from hal.runtime.lock cimport lock, unlock
from hal.runtime.service cimport count_active_chores, is_service_thread

import sys
import threading


cdef set threads_in_python():
    main = threading.main_thread()
    cdef bint is_main_alive = main.is_alive()  # if not, it only joins the others and then exits
    if waiting.exiting or not is_main_alive and all([
            thread.daemon or thread is main for thread in threading.enumerate()]):
        return set()  # the exit does not wait for daemon threads
    return set(sys._current_frames()) - {None if is_main_alive else main.ident}


cdef tuple snapshot_if_idle():
    cdef int64_t started
    cdef dict blocked = blocked_threads.copy()
    blocked.pop(this_thread(), None)
    if threads_in_python().difference(blocked, [this_thread()]):
        return None
    cdef int chores = load_seq(&listeners_in_transit)  # first, since they become chores
    chores += count_active_chores(&started) - is_service_thread()
    for blockage in blocked.values():
        if (<Blockage>blockage).is_over():
            return None
        chores -= (<Blockage>blockage).is_in_chore
    return None if chores > 0 else (started, blocked)


cdef bint starts_python(Node* node) noexcept:
    lock(lock_of(node.line))
    cdef bint has_listeners = node.listeners != NULL
    unlock(lock_of(node.line))
    return has_listeners or node.work == PYTHON_CALL


cdef Prospect prospect_of(Blockage blockage, Outlook outlook) except *:
    for source in blockage.sources:
        if outlook.will_happen(source):
            return MAY_RUN
    if blockage.optional is None or outlook_of_running(None).will_happen(blockage.sources[0]):
        return STAY_IDLE
    return WAIT_FOR_GATES


cdef Prospect foresee(tuple snapshot, Outlook outlook) except *:
    cdef Prospect prospect = STAY_IDLE
    for handle in outlook.running():
        if starts_python((<Handle>handle).node):
            return MAY_RUN
    for blockage in (<dict>snapshot[1]).values():
        prospect = max(prospect, prospect_of(blockage, outlook))
    return prospect if snapshot_if_idle() == snapshot else MAY_RUN
