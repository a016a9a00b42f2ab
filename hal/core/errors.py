"""hal's exceptions. Each is also the builtin that a Python user would catch."""


class HalError(Exception):
    """The base of every error that hal defines."""


class OutOfRangeError(HalError, IndexError):
    """An offset, length, index or ordinal is negative or too large."""


class InvalidArgumentError(HalError, ValueError):
    """An argument has the right type and an unusable value."""


class PermissionDeniedError(HalError, ValueError):
    """Memory is read-only, or lacks a memory type, access or usage that the call needs."""


class ReadOnlyExportError(PermissionDeniedError, BufferError):
    """The buffer protocol, which wants a BufferError, asked to write to read-only memory."""


class FailedPreconditionError(HalError, RuntimeError):
    """An object is in the wrong state for the call."""


class ResourceExhaustedError(HalError, MemoryError):
    """There is no memory, or no thread, for the call."""


class ExecutionError(HalError, RuntimeError):
    """A command, or something that it waited on, failed."""
