"""Arrays whose values a command has to take when it is made, because it must convert them."""
cimport cython

from hal.core.command cimport Access
from hal.core.draft cimport keep
from hal.core.foreign cimport adopt
from hal.core.guard cimport may_conflict, wait_for_conflicts
from hal.core.memory cimport Revocable
from hal.core.operand cimport access_to

from hal.core.errors import FailedPreconditionError

cnp.import_array()


@cython.final
@cython.internal
cdef class CapturedArray(Revocable):
    """Keeps a recording from using an array's old value in silence."""

    cdef object value
    cdef bytes name
    cdef bytes contents

    cdef int check(self) except -1:
        if look_at(self, True).tobytes() != self.contents:
            refuse(self, "it has changed since")
        return 0

    cdef int begin_write(self) except -1:
        return refuse(self, "the same work writes it")


cdef int refuse(CapturedArray captured, str why) except -1:
    raise FailedPreconditionError(
        f"{captured.name.decode()} is an array that had to be converted when its command was made, "
        f"and {why}: pass a copy of it, or a contiguous array of the dtype that the command "
        "needs, which is read on each run")


cdef cnp.ndarray look_at(CapturedArray captured, bint may_wait):
    cdef cnp.ndarray array = adopt(captured.value, captured.name)
    cdef Access read = access_to(array, False)
    if captured.contents is None:
        captured.start, captured.end = read.start, read.end
    if may_wait and may_conflict():
        wait_for_conflicts(&read, 1, False)
    return array


cdef cnp.ndarray capture_array(Draft* draft, object value, const char* name):
    cdef CapturedArray captured = CapturedArray.__new__(CapturedArray)
    captured.value, captured.name = value, name
    cdef cnp.ndarray array = look_at(captured, draft.may_wait)
    if not draft.runs_now:
        captured.contents = array.tobytes()
        keep(draft, captured)
    return array
