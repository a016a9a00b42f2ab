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
    if waiting.exiting:  # only daemon threads are left, and the exit does not wait for those
        return set()
    cdef set threads = set(sys._current_frames())
    main = threading.main_thread()
    if len(threads) > 1 and not main.is_alive():  # it only joins the others
        threads.discard(main.ident)
    return threads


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


cdef bint may_wake(Blockage blockage, Outlook outlook) except -1:
    for source in blockage.sources:
        if outlook.will_happen(source):
            return True
    # A thread that is itself held up by gated work may be the one that is to open the gate. Nothing
    # tells which of the two should go ahead, and the wrong one would get the wrong bytes.
    return (blockage.optional is not None
            and not outlook_of_running(None).will_happen(blockage.sources[0]))


cdef bint will_stay_idle(tuple snapshot, Outlook outlook) except -1:
    for handle in outlook.running():
        if starts_python((<Handle>handle).node):
            return False
    for blockage in (<dict>snapshot[1]).values():
        if may_wake(blockage, outlook):
            return False
    return snapshot_if_idle() == snapshot
