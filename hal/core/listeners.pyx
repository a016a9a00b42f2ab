"""Python functions that are called when a node settles."""
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport free

from hal.core.graph cimport (
    allocate_zeroed, hold_node, is_settled, Listener, lock_of, release_node, SETTLED,
)
from hal.core.reports cimport log_error
from hal.native.float_mode cimport float_mode, swap_float_mode
from hal.runtime.lock cimport lock, unlock
from hal.runtime.service cimport cancel_reservation, Chore, reserve_thread
from hal.runtime.signal_mask cimport adopt_signal_mask, current_signal_mask

from hal.core.errors import ResourceExhaustedError


cdef int run_listener(object function) except -1:
    try:
        function()
    except Exception as error:
        log_error("a done callback raised", error)
    return 0


cdef void run_chore(Chore* chore) noexcept:
    adopt_signal_mask((<Listener*>chore).signal_mask)
    swap_float_mode((<Listener*>chore).float_mode)
    run_listener(<object>(<Listener*>chore).function)


cdef void dispose(Chore* chore) noexcept:
    cancel_reservation((<Listener*>chore).reservation)
    Py_XDECREF((<Listener*>chore).function)
    release_node((<Listener*>chore).node)
    free(chore)


cdef bint listen(Node* node, object function, Strand* strand) except -1:
    if is_settled(node):
        return False
    cdef Listener* listener = <Listener*>allocate_zeroed(sizeof(Listener))
    listener.reservation = reserve_thread()
    if not listener.reservation:
        free(listener)
        raise ResourceExhaustedError("the system refuses to start a thread for a callback")
    listener.chore = Chore(NULL, strand, run_chore, dispose)
    listener.node = hold_node(node)
    listener.function = <PyObject*>function
    listener.signal_mask, listener.float_mode = current_signal_mask(), float_mode()
    Py_INCREF(function)
    lock(lock_of(node.line))
    cdef bint is_pending = node.phase != SETTLED
    if is_pending:
        listener.next, node.listeners = node.listeners, listener
    unlock(lock_of(node.line))
    if not is_pending:
        dispose(&listener.chore)
    return is_pending


cdef void stop_listening(Node* node, object function) noexcept:
    cdef Listener** link = &node.listeners
    lock(lock_of(node.line))
    while link[0] != NULL and link[0].function != <PyObject*>function:
        link = &link[0].next
    cdef Listener* found = link[0]
    if found != NULL:
        link[0] = found.next
    unlock(lock_of(node.line))
    if found != NULL:
        dispose(&found.chore)
