"""Memory whose value a command takes when it is made: constants, and patterns that it converts."""
cimport cython
cimport numpy as cnp

from hal.core.command cimport Access
from hal.core.draft cimport keep
from hal.core.foreign cimport adopt, arrays_within
from hal.core.guard cimport may_conflict, wait_for_conflicts, wait_unless_gated
from hal.core.memory cimport Memory, Revocable
from hal.core.operand cimport access_to

from hal.core.errors import FailedPreconditionError

cnp.import_array()


@cython.final
@cython.internal
cdef class CapturedValue(Revocable):
    """Keeps recorded and queued work from using an old value in silence."""

    cdef object value  # not an export of it, so that a bytearray may still be resized
    cdef bytes name
    cdef bytes contents  # None if it may change between runs

    cdef int check(self) except -1:
        cdef Access read = Access(self.start, self.end, False)
        if self.contents is not None:
            require_no_gated_write(self, &read)
            if adopt(self.value, self.name).tobytes() != self.contents:
                refuse(self, "it has changed since")
        return 0

    cdef int begin_write(self) except -1:
        return refuse(self, "the same work writes it")


cdef int refuse(CapturedValue captured, str why) except -1:
    raise FailedPreconditionError(
        f"the value of {captured.name.decode()} is taken when its command is made, and {why}. For "
        "the value as it is now, pass a copy. To have it read on each run, pass a slot or a "
        "Buffer's view, or to fill, a contiguous array of the destination's dtype")


cdef int require_no_gated_write(CapturedValue captured, const Access* read) except -1:
    """Waiting would block a call that has no wait=False, and going ahead would break the order."""
    if may_conflict() and not wait_unless_gated(read):
        refuse(captured, "queued work that is waiting for a signal has yet to write it")
    return 0


cdef Access find_bytes(object value, const char* name) except *:
    adopted = adopt(value, name)
    if isinstance(adopted, Memory):
        return Access((<Memory>adopted).address,
                      (<Memory>adopted).address + (<Memory>adopted).size, False)
    return access_to(adopted, False)


cdef int capture_value(Draft* draft, object value, const char* name, bint must_stay) except -1:
    cdef Access read = find_bytes(value, name)
    if draft.runs_now:
        if may_conflict() and draft.may_wait:
            draft.has_waited = True
            wait_for_conflicts(&read, 1, False)
        return 0
    cdef CapturedValue captured = CapturedValue.__new__(CapturedValue)
    captured.value = value.obj if isinstance(value, memoryview) else value
    captured.name, captured.start, captured.end = name, read.start, read.end
    require_no_gated_write(captured, &read)
    if must_stay:
        captured.contents = adopt(value, name).tobytes()
    return keep(draft, captured)


cdef int wait_for_literal(object value) except -1:
    cdef Access read
    for array in arrays_within(value, "a list") if may_conflict() else ():
        read = access_to(array, False)
        wait_for_conflicts(&read, 1, False)
    return 0
