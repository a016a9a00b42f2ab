from collections.abc import Callable
from types import TracebackType
from typing import Any, Self, SupportsIndex, final

from hal._types import Bindings, Grid, Index, Operand, Shape, Signals, Waits
from hal.core.buffer import Buffer
from hal.core.command_buffer import CommandBuffer
from hal.core.device import Device
from hal.core.event import Event
from hal.core.executable import Kernel
from hal.core.flags import MappingMode, MemoryAccess, QueueMode
from hal.core.mapping import Mapping

@final
class Queue:
    """Runs work while the caller goes on. Get one from `Device.queue`.

    Each submission returns an `Event`. It starts after the events and timepoints in `wait`, and
    signals the timepoints in `signal` when it ends. Dropping a queue does not cancel its work.
    """
    @property
    def device(self) -> Device:
        """The device that runs its work."""
    @property
    def mode(self) -> QueueMode: ...
    @property
    def label(self) -> str | None: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
    def submit(
        self,
        *command_buffers: CommandBuffer,
        wait: Waits = (),
        signal: Signals = (),
        bindings: Bindings | None = None,
        repeat: SupportsIndex | None = None,
    ) -> Event:
        """Queue command buffers, one after another, `repeat` times. See `CommandBuffer.run`."""
    def fill(
        self,
        dst: Operand,
        pattern: object,
        offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        *,
        wait: Waits = (),
        signal: Signals = (),
    ) -> Event:
        """Queue `hal.fill`."""
    def copy(
        self,
        dst: Operand,
        src: Operand,
        dst_offset: SupportsIndex | None = None,
        src_offset: SupportsIndex | None = None,
        length: SupportsIndex | None = None,
        *,
        wait: Waits = (),
        signal: Signals = (),
    ) -> Event:
        """Queue `hal.copy`. `src` is read when the command runs."""
    def update(
        self,
        dst: Operand,
        data: Operand,
        offset: SupportsIndex | None = None,
        *,
        wait: Waits = (),
        signal: Signals = (),
    ) -> Event:
        """Queue a copy of `data` as it is now."""
    def copy_blocks(
        self,
        dst: Operand,
        src: Operand,
        dst_index: Index | None = None,
        src_index: Index | None = None,
        block_size: SupportsIndex | None = None,
        axis: SupportsIndex = 0,
        skip: SupportsIndex | None = None,
        *,
        wait: Waits = (),
        signal: Signals = (),
    ) -> Event:
        """Queue `hal.copy_blocks`. A list of indices is captured now; an array is read later."""
    def dispatch(
        self,
        kernel: Kernel,
        grid: Grid,
        *args: object,
        offset: Shape | None = None,
        workgroup_size: Shape | None = None,
        wait: Waits = (),
        signal: Signals = (),
    ) -> Event:
        """Queue `hal.dispatch`."""
    def apply(
        self,
        function: Callable[..., Any],
        *inputs: object,
        out: Operand | tuple[Operand | None, ...] | None = None,
        wait: Waits = (),
        signal: Signals = (),
    ) -> Event:
        """Queue `hal.apply`. The event's `result` is the output."""
    def call(
        self, fn: Callable[..., object], *args: object, wait: Waits = (), signal: Signals = ()
    ) -> Event:
        """Queue `fn(*args)`, to run on another thread. The event's `result` is what it returns."""
    def marker(self, wait: Waits = (), signal: Signals = ()) -> Event:
        """Return an event for all of `wait`, or if that is empty for all earlier work."""
    def barrier(self, wait: Waits = (), signal: Signals = ()) -> Event:
        """Queue a marker that also holds back all later work."""
    def map(
        self,
        buffer: Buffer,
        access: MemoryAccess,
        offset: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        mode: MappingMode = ...,
        *,
        wait: Waits = (),
        signal: Signals = (),
    ) -> tuple[Mapping, Event]:
        """Return `(mapping, event)`. The bytes are the host's once the event has completed."""
    def unmap(self, mapping: Mapping, *, wait: Waits = (), signal: Signals = ()) -> Event:
        """Close a mapping now, and hand its bytes to later work in queue order."""
    def synchronize(self, timeout: float | None = None) -> None:
        """Block until all earlier work has ended. Raise the first failure not yet collected."""
    def has_pending_work(self) -> bool:
        """Return whether any work has yet to end, without blocking."""
    def to_dot(self) -> str:
        """Return the pending work as a Graphviz graph. A profiling queue adds what ran lately."""
    def close(self) -> None:
        """Finish the work that can run, cancel the work that never can, and take no more."""
