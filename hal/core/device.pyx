"""Device: where allocators, command buffers, queues and executables come from."""
from hal.core.command_buffer cimport new_command_buffer
from hal.runtime.pool cimport pool_stop

from hal.core.executable import load_executable
from hal.core.flags import CommandBufferMode, CommandCategory


cdef class Device(Backend):
    """Something that runs commands. Get one from `hal.device`."""

    def __init__(self):
        raise TypeError("devices come from hal.device() and hal.HostDevice()")

    def __repr__(self):
        return f"<hal.{type(self).__name__} {self.name!r}>"

    def __enter__(self):
        self.require_open()
        return self

    def __exit__(self, kind, error, traceback):
        self.close()

    def command_buffer(self, mode=CommandBufferMode.REUSABLE, categories=CommandCategory.ALL, *,
                       label=None):
        """Return an empty command buffer. `label` names it in graphs and messages."""
        return new_command_buffer(self, mode, categories, label)

    def load_executable(self, source, *, specialization=None, tag=None, **options):
        """Return the Executable for `source`. The same source and specialization load once."""
        return load_executable(self, source, specialization=specialization, tag=tag, **options)

    def close(self):
        """Finish the work that can run, cancel the work that never can, and take no more."""
        if self.pool == NULL or self.closed:
            return
        self.closed = True
        if not self.shares_pool:
            with nogil:
                pool_stop(self.pool)
        self.shut_down()

    cdef int shut_down(self) except -1:
        return 0
