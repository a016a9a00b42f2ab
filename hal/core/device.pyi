from collections.abc import Mapping as MappingOf
from types import TracebackType
from typing import Any, Never, Self, SupportsIndex

from typing_extensions import disjoint_base

from hal.core.allocator import Allocator
from hal.core.command_buffer import CommandBuffer
from hal.core.event import UserEvent
from hal.core.executable import Executable
from hal.core.flags import CommandBufferMode, CommandCategory, QueueMode
from hal.core.queue import Queue
from hal.core.semaphore import Semaphore

@disjoint_base
class Device:
    """Something that runs commands. Get one from `hal.device`."""
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def allocator(self) -> Allocator: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
    def command_buffer(
        self,
        mode: CommandBufferMode = ...,
        categories: CommandCategory = ...,
        *,
        label: str | None = None,
    ) -> CommandBuffer:
        """Return an empty command buffer. `label` names it in graphs and messages."""
    def queue(
        self, mode: QueueMode = ..., profile: bool = False, *, label: str | None = None
    ) -> Queue:
        """Return a new queue. With `profile`, its events keep their times."""
    def semaphore(self, initial: SupportsIndex = 0) -> Semaphore:
        """Return a timeline semaphore, for the queues of any device."""
    def user_event(self) -> UserEvent:
        """Return an event for the host to complete or fail."""
    def load_executable(
        self,
        source: object,
        *,
        specialization: MappingOf[Any, Any] | None = None,
        tag: str | None = None,
        **options: Any,
    ) -> Executable:
        """Return the Executable for `source`. The same source and specialization load once."""
    def close(self) -> None:
        """Finish the work that can run, cancel the work that never can, and take no more."""
