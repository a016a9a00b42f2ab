"""What core needs of a device."""
from hal.runtime.pool cimport pool_new, pool_release

from hal.core.errors import FailedPreconditionError, InvalidArgumentError, ResourceExhaustedError


cdef class Backend:
    """Executes commands."""

    def __dealloc__(self):
        if self.pool != NULL and not self.shares_pool:
            pool_release(self.pool)

    cdef int start(self, Execute execute, void* state, int threads) except -1:
        if self.pool != NULL:
            raise FailedPreconditionError("the device has already been opened")
        self.execute = execute
        self.state = state
        self.pool = pool_new(threads)
        if self.pool == NULL:
            raise ResourceExhaustedError("no memory for a thread pool")
        return 0

    cdef int start_as_host(self) except -1:
        if self.pool != NULL:
            raise FailedPreconditionError("the device has already been opened")
        self.execute, self.state, self.pool = host.execute, host.state, host.pool
        self.shares_pool = True
        return 0

    cdef int require_open(self) except -1:
        if self.pool == NULL:
            raise FailedPreconditionError("this device was never opened: call hal.device()")
        if self.closed:
            raise FailedPreconditionError(f"{self!r} is closed")
        return 0

    cdef int admit(self, const Command* command) except -1:
        return 0

    cdef object lower(self, Program program, Pass* current):
        return None


cdef int require_operands_on(Backend device, const Draft* draft) except -1:
    if draft.off_host and draft.device != <PyObject*>device:
        raise InvalidArgumentError(f"an operand is on {<object>draft.device!r}, "
                                   f"but the command is for {device!r}")
    return 0
