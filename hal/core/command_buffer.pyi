from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, Never, Self, SupportsIndex, final

from numpy.typing import DTypeLike

from hal._types import Bindings, Grid, Index, Operand, Shape
from hal.core.device import Device
from hal.core.executable import Kernel
from hal.core.flags import AccessScope, CommandBufferMode, CommandCategory, ExecutionStage
from hal.core.memory import BufferView

type _BufferBarrier = (
    tuple[AccessScope, AccessScope, Operand]
    | tuple[AccessScope, AccessScope, Operand, SupportsIndex]
    | tuple[AccessScope, AccessScope, Operand, SupportsIndex, SupportsIndex | None]
)

@final
class CommandEvent:
    """Orders commands within one command buffer. Get one from `CommandBuffer.event`."""
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...

@final
class CommandBuffer:
    """A recording of commands. Get one from `Device.command_buffer`.

    Record between `begin` and `end`, or inside `with`. The result of a run is always that of
    running the commands one by one, in recorded order.
    """
    @property
    def device(self) -> Device: ...
    @property
    def mode(self) -> CommandBufferMode: ...
    @property
    def categories(self) -> CommandCategory:
        """The kinds of command that it accepts."""
    @property
    def label(self) -> str | None: ...
    def __len__(self) -> int: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
    def begin(self) -> None:
        """Start a new recording. Runs of the previous one are not disturbed."""
    def end(self) -> None:
        """Finish the recording and plan it."""
    def fill(
        self,
        dst: Operand,
        pattern: object,
        offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
    ) -> None:
        """Record `hal.fill`."""
    def copy(
        self,
        dst: Operand,
        src: Operand,
        dst_offset: SupportsIndex | None = None,
        src_offset: SupportsIndex | None = None,
        length: SupportsIndex | None = None,
    ) -> None:
        """Record `hal.copy`. `src` is read each time the command runs."""
    def update(self, dst: Operand, data: Operand, offset: SupportsIndex | None = None) -> None:
        """Record a copy of `data` as it is now."""
    def copy_blocks(
        self,
        dst: Operand,
        src: Operand,
        dst_index: Index | None = None,
        src_index: Index | None = None,
        block_size: SupportsIndex | None = None,
        axis: SupportsIndex = 0,
        skip: SupportsIndex | None = None,
    ) -> None:
        """Record `hal.copy_blocks`. An index list is captured now; an array is read each run."""
    def dispatch(
        self,
        kernel: Kernel,
        grid: Grid,
        *args: object,
        offset: Shape | None = None,
        workgroup_size: Shape | None = None,
    ) -> None:
        """Record `hal.dispatch`."""
    def apply(
        self,
        function: Callable[..., Any],
        *inputs: object,
        out: Operand | tuple[Operand | None, ...] | None = None,
    ) -> Any:
        """Record `hal.apply`, and return its output.

        An output that is None is a temporary: an operand of later commands, private to each run.
        """
    def discard(
        self, dst: Operand, offset: SupportsIndex = 0, length: SupportsIndex | None = None
    ) -> None:
        """Record that the contents of a range are no longer needed."""
    def barrier(
        self,
        source_stage: ExecutionStage = ...,
        target_stage: ExecutionStage = ...,
        memory_barriers: Iterable[tuple[AccessScope, AccessScope]] = (),
        buffer_barriers: Iterable[_BufferBarrier] = (),
    ) -> None:
        """Hold later commands until earlier ones end. Only undeclared effects of kernels need it.

        A memory barrier is `(source_scope, target_scope)`, and a buffer barrier is
        `(source_scope, target_scope, buffer[, offset[, length]])`.
        """
    def event(self) -> CommandEvent:
        """Return a new command event, for use in this command buffer."""
    def signal_event(self, event: CommandEvent, stage: ExecutionStage = ...) -> None:
        """Set `event` once the commands so far have ended."""
    def reset_event(self, event: CommandEvent, stage: ExecutionStage = ...) -> None:
        """Clear `event`."""
    def wait_events(
        self,
        events: CommandEvent | Iterable[CommandEvent],
        source_stage: ExecutionStage = ...,
        target_stage: ExecutionStage = ...,
        memory_barriers: Iterable[tuple[AccessScope, AccessScope]] = (),
        buffer_barriers: Iterable[_BufferBarrier] = (),
    ) -> None:
        """Hold later commands until `events` are set. Earlier commands must have signalled them."""
    def slot(self, name: str, shape: Shape, dtype: DTypeLike) -> BufferView:
        """Return an operand that each run supplies in `bindings`; with shape `()`, a scalar."""
    def run(
        self,
        bindings: Bindings | None = None,
        repeat: SupportsIndex | None = None,
        *,
        wait: bool = True,
    ) -> None:
        """Run the commands `repeat` times, and return when they are done.

        `bindings` is a dict of operands by slot name, or a list of dicts to take in turn. Without
        `repeat` the commands run once for each dict.
        """
    def replay(self, other: CommandBuffer) -> None:
        """Append these commands to `other`, which is recording. Slots merge by name."""
    def to_dot(self) -> str:
        """Return Graphviz text for the commands, their dependencies and the chains they form."""
