# How threads that Python did not start may deal with it.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t


# Bracket any taking of the GIL. Entry is refused once the interpreter is shutting down.
cdef bint enter_python() noexcept nogil
cdef void leave_python() noexcept nogil
cdef bint is_python_closed() noexcept nogil

# Returns this thread's Python state, made to last as long as the thread, so that an exception
# set by foreign code is kept. Needs no GIL. NULL at exit, or if there is no memory for one; taking
# the GIL would then end the process.
cdef void* lasting_thread_state() noexcept nogil
# Returns the exception that is set in this thread's state, with its reference, or NULL. It clears
# it there. Needs no GIL.
cdef PyObject* take_raised(void* thread_state) noexcept nogil
# Moves the reference in `raised` into the result, which is None for NULL.
cdef object adopt_raised(PyObject** raised)
# Ends the state that lasting_thread_state made. Only for a native thread that is about to end.
cdef void drop_thread_state() noexcept nogil

# Refuses all later entries and waits for the threads inside to leave. Call it without the GIL.
cdef bint close_python(int64_t deadline) noexcept nogil

cdef bint is_main_thread() noexcept nogil  # the one that runs signal handlers
