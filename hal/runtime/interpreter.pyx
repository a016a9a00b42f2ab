"""How threads that Python did not start may deal with it."""
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport int64_t

from hal.native.sync cimport (
    add_seq, Atomic, load_relaxed, load_seq, now, pthread_atfork, sleep_while, store_relaxed,
    store_seq, this_thread, wake,
)


cdef extern from "python_state.h" nogil:
    ctypedef struct PyThreadState
    ctypedef struct PyInterpreterState
    PyInterpreterState* PyInterpreterState_Main()
    PyThreadState* PyGILState_GetThisThreadState()
    PyThreadState* PyThreadState_New(PyInterpreterState*)
    void PyEval_RestoreThread(PyThreadState*)
    void PyThreadState_Clear(PyThreadState*)
    void PyThreadState_DeleteCurrent()
    int Py_AddPendingCall(int (*function)(void*) noexcept nogil, void* argument)
    PyObject* hal_take_exception(PyThreadState*)

cdef extern from *:
    """static _Thread_local int entries_here;"""
    int entries_here

# Sequentially consistent: either the closer sees an entry, or the entrant sees `closed`.
cdef Atomic entries
cdef Atomic closed

cdef Atomic main_thread  # relaxed: only the thread that it names acts on it


cdef bint enter_python() noexcept nogil:
    global entries_here
    entries_here += 1
    add_seq(&entries, 1)
    if load_seq(&closed):
        leave_python()
        return False
    return True


cdef void leave_python() noexcept nogil:
    global entries_here
    entries_here -= 1
    add_seq(&entries, -1)
    if load_seq(&closed):
        wake(&entries, 1)


cdef bint close_python(int64_t deadline) noexcept nogil:
    cdef int64_t inside
    store_seq(&closed, 1)
    while True:
        inside = load_seq(&entries)
        if inside == entries_here or now() >= deadline:
            return inside == entries_here
        sleep_while(&entries, inside, max(deadline - now(), 0))


cdef bint is_python_closed() noexcept nogil:
    return load_seq(&closed)


cdef void* lasting_thread_state() noexcept nogil:
    cdef PyThreadState* state = PyGILState_GetThisThreadState()
    if state == NULL and enter_python():
        state = PyThreadState_New(PyInterpreterState_Main())  # PyGILState_Ensure finds this one
        leave_python()
    return state


cdef void drop_thread_state() noexcept nogil:
    cdef PyThreadState* state
    if not enter_python():
        return  # the interpreter frees it
    state = PyGILState_GetThisThreadState()
    if state != NULL:
        PyEval_RestoreThread(state)
        PyThreadState_Clear(state)
        PyThreadState_DeleteCurrent()
    leave_python()


cdef PyObject* take_raised(void* thread_state) noexcept nogil:
    return NULL if thread_state == NULL else hal_take_exception(<PyThreadState*>thread_state)


cdef object adopt_raised(PyObject** raised):
    error = None if raised[0] == NULL else <object>raised[0]
    Py_XDECREF(raised[0])
    raised[0] = NULL
    return error


cdef bint is_main_thread() noexcept nogil:
    return <int64_t>this_thread() == load_relaxed(&main_thread)


cdef int note_main_thread(void* unused) noexcept nogil:
    store_relaxed(&main_thread, this_thread())
    return 0


cdef void forget_other_threads() noexcept nogil:
    note_main_thread(NULL)
    store_seq(&entries, entries_here)


pthread_atfork(NULL, NULL, forget_other_threads)
# Python makes pending calls on the thread that runs its signal handlers. threading.main_thread()
# may name another: a greenlet under gevent, or whichever thread first imported `threading`.
Py_AddPendingCall(note_main_thread, NULL)
