from collections.abc import Callable, Generator
from typing import Any, Never, final

from typing_extensions import disjoint_base

from hal.core.errors import ExecutionError
from hal.core.flags import (
    EventStatus,
)
from hal.core.statistics import Profile

@disjoint_base
class Event:
    """The progress and outcome of one submission. It can be awaited.

    Dropping an event does not cancel its work.
    """
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    @property
    def status(self) -> EventStatus:
        """How far the work has come."""
    @property
    def profile(self) -> Profile:
        """When the work was queued, submitted, started and ended, if its queue is profiling."""
    def done(self) -> bool:
        """Return whether the work has completed or failed, without blocking."""
    def wait(self, timeout: float | None = None) -> None:
        """Block until the work has ended. Raise ExecutionError if it failed."""
    def result(self, timeout: float | None = None) -> Any:
        """Wait, and return what a queued `call` or `apply` returned; None for other work."""
    def exception(self, timeout: float | None = None) -> ExecutionError | None:
        """Block until the work has ended, and return its ExecutionError or None."""
    def add_done_callback(self, fn: Callable[[Event], object]) -> None:
        """Call `fn(event)` once the work has ended: at once if it has, else on another thread."""
    def __await__(self) -> Generator[Any, None, Any]: ...

@final
class UserEvent(Event):
    """An event that the host ends. Dropping it before that fails whatever waits for it."""
    def complete(self) -> None:
        """Let whatever waits for this event go on."""
    def fail(self, exc: BaseException) -> None:
        """Fail whatever waits for this event, with `exc` as the cause."""
