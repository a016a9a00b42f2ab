from typing import Never, SupportsIndex, final

@final
class Semaphore:
    """A value that only rises, for work and threads to wait on. Get one from `Device.semaphore`.

    Once nothing holds it and no queued work is to signal it, whatever still waits for it fails.
    """
    @property
    def value(self) -> int:
        """The highest value signalled so far."""
    def at(self, value: SupportsIndex) -> Timepoint:
        """Return the timepoint `value`, for `wait=`, `signal=`, `wait_all` and `wait_any`."""
    def signal(self, value: SupportsIndex) -> None:
        """Raise the value, which must be above the current one."""
    def wait(self, value: SupportsIndex, timeout: float | None = None) -> None:
        """Block until the value is at least `value`. Raise ExecutionError if it fails first."""
    def fail(self, exc: BaseException) -> None:
        """Fail every wait for a value not yet reached, now and later. The first failure sticks."""

@final
class Timepoint:
    """A value of a semaphore. Get one from `Semaphore.at`."""
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    @property
    def semaphore(self) -> Semaphore: ...
    @property
    def value(self) -> int: ...
