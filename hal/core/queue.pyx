"""Queue: work that runs while the caller goes on."""
cimport cython
from libc.stdint cimport INT64_MAX, int64_t

cimport hal.core.apply as apply
from hal.core.backend cimport accept
from hal.core.batch cimport batch_of_draft, Batch, begin_writes, require_unmapped
from hal.core.bits cimport HOST_COHERENT
from hal.core.blocks cimport draft_copy_blocks
from hal.core.brief cimport run_in_place, runs_in_place
from hal.core.buffer cimport Buffer
from hal.core.calls cimport Call, new_call
from hal.core.checks cimport debugging, to_choice, to_deadline, to_label
from hal.core.closing cimport drain, require_outside_calls_of
from hal.core.command_buffer cimport take_batch
from hal.core.dispatch cimport draft_dispatch
from hal.core.draft cimport close_draft, Draft, open_draft
from hal.core.event cimport Event, new_event
from hal.core.footprint cimport footprint_of_accesses
from hal.core.graph cimport hold_node, Line, new_line
from hal.core.immediate cimport require_no_slots
from hal.core.ledger cimport ASYNC, ASYNC_ORDERED, Handle, handle_of, orphan_ledger, SYNC
from hal.core.mapping cimport Mapping, needs_preparing, open_mapping, scoped_ranges
from hal.core.payload cimport Payload
from hal.core.reports cimport collect_error
from hal.core.retirement cimport retire_line
from hal.core.submission cimport (
    AFTER_ALL_EARLIER, BEFORE_ALL_LATER, check_links, enqueue, is_accepting, Links,
    require_accepting,
)
from hal.core.tiny cimport copied_tiny, copied_tiny_blocks, filled_tiny
from hal.core.transfers cimport draft_copy, draft_fill, draft_update
from hal.core.waiting cimport wait_for_node
from hal.native.sync cimport load_acquire, load_seq

from collections import deque

from hal.core.errors import FailedPreconditionError
from hal.core.flags import MappingMode, QueueMode
from hal.core.mapping import prepare, publish
from hal.core.queue_graph import draw_queue

cdef enum:
    HISTORY_LENGTH = 1000

cdef object ZERO = 0


@cython.final
@cython.freelist(32)
@cython.no_gc_clear
cdef class Queue:
    """Runs work while the caller goes on. Get one from `Device.queue`.

    Each submission returns an `Event`. It starts after the events and timepoints in `wait`, and
    signals the timepoints in `signal` when it ends. Dropping a queue does not cancel its work.
    """

    def __cinit__(self, key=None):
        if key is not Ledger:
            raise TypeError("queues come from Device.queue")

    def __dealloc__(self):
        if self.ledger is not None and self.ledger.is_listed:
            orphan_ledger(self.ledger)

    def __repr__(self):
        name = "" if self.label is None else f" {self.label!r}"
        state = "closed" if self.ledger.closed else f"{load_seq(&self.ledger.line.length)} pending"
        return f"<hal.Queue{name} {self.mode.name}, {state}>"

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.close()

    @property
    def device(self):
        """The device that runs its work."""
        return self.ledger.device

    def submit(self, *command_buffers, wait=(), signal=(), bindings=None, repeat=None):
        """Queue command buffers, one after another, `repeat` times. See `CommandBuffer.run`."""
        cdef Links links = check_links(self.ledger, wait, signal)
        cdef Batch batch = take_batch(self.ledger.device, command_buffers, bindings, repeat, False)
        return send(self, batch, links, 0)

    def fill(self, dst, pattern, offset=0, length=None, *, wait=(), signal=()):
        """Queue `hal.fill`."""
        cdef Draft draft
        if wait is () and signal is () and offset is ZERO and length is None:
            with cython.critical_section(self.ledger):
                if is_clear(self) and filled_tiny(dst, pattern, False):
                    return new_event()
        open_draft(&draft)
        try:
            draft_fill(&draft, dst, pattern, offset, length)
            return send_draft(self, &draft, wait, signal)
        finally:
            close_draft(&draft)

    def copy(self, dst, src, dst_offset=None, src_offset=None, length=None, *, wait=(), signal=()):
        """Queue `hal.copy`. `src` is read when the command runs."""
        cdef Draft draft
        if wait is () and signal is () and dst_offset is src_offset is length is None:
            with cython.critical_section(self.ledger):
                if is_clear(self) and copied_tiny(dst, src):
                    return new_event()
        open_draft(&draft)
        try:
            draft_copy(&draft, dst, src, dst_offset, src_offset, length)
            return send_draft(self, &draft, wait, signal)
        finally:
            close_draft(&draft)

    def update(self, dst, data, offset=None, *, wait=(), signal=()):
        """Queue a copy of `data` as it is now."""
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_update(&draft, dst, data, offset)
            return send_draft(self, &draft, wait, signal)
        finally:
            close_draft(&draft)

    def copy_blocks(self, dst, src, dst_index=None, src_index=None, block_size=None, axis=0,
                    skip=None, *, wait=(), signal=()):
        """Queue `hal.copy_blocks`. A list of indices is captured now; an array is read later."""
        cdef Draft draft
        if wait is () and signal is () and block_size is skip is None and axis is ZERO:
            with cython.critical_section(self.ledger):
                if is_clear(self) and copied_tiny_blocks(dst, src, dst_index, src_index):
                    return new_event()
        open_draft(&draft)
        try:
            draft_copy_blocks(&draft, dst, src, dst_index, src_index, block_size, axis, skip)
            return send_draft(self, &draft, wait, signal)
        finally:
            close_draft(&draft)

    def dispatch(self, kernel, grid, *args, offset=None, workgroup_size=None, wait=(), signal=()):
        """Queue `hal.dispatch`."""
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_dispatch(&draft, kernel, grid, args, offset, workgroup_size)
            return send_draft(self, &draft, wait, signal)
        finally:
            close_draft(&draft)

    def apply(self, function, *inputs, out=None, wait=(), signal=()):
        """Queue `hal.apply`. The event's `result` is the output."""
        cdef Draft draft
        cdef Event event
        open_draft(&draft)
        try:
            outcome = [
                apply.draft_apply(&draft, function, inputs, out, apply.new_array_output, None)]
            event = send_draft(self, &draft, wait, signal)
            event.outcome = outcome
            return event
        finally:
            close_draft(&draft)

    def call(self, fn, *args, wait=(), signal=()):
        """Queue `fn(*args)`, to run on another thread. The event's `result` is what it returns."""
        cdef Call call = new_call(fn, args)
        cdef Event event = send(
            self, call, check_links(self.ledger, wait, signal),
            AFTER_ALL_EARLIER | BEFORE_ALL_LATER if self.ledger.mode == ASYNC_ORDERED else 0)
        event.outcome = call.outcome
        return event

    def marker(self, wait=(), signal=()):
        """Return an event for all of `wait`, or if that is empty for all earlier work."""
        return send_marker(self, wait, signal, 0)

    def barrier(self, wait=(), signal=()):
        """Queue a marker that also holds back all later work."""
        return send_marker(self, wait, signal, BEFORE_ALL_LATER)

    @cython.binding(True)
    def map(self, Buffer buffer, access, offset=0, length=None, mode=MappingMode.SCOPED, *,
            wait=(), signal=()):
        """Return `(mapping, event)`. The bytes are the host's once the event has completed."""
        cdef Links links = check_links(self.ledger, wait, signal)
        cdef Mapping mapping = open_mapping(buffer, access, offset, length, mode)
        try:
            return mapping, send_mapping(self, mapping, prepare, needs_preparing(mapping), links)
        except BaseException:
            mapping.close()
            raise

    def unmap(self, Mapping mapping, *, wait=(), signal=()):
        """Close a mapping now, and hand its bytes to later work in queue order."""
        cdef Links links = check_links(self.ledger, wait, signal)
        if not mapping.close():
            raise FailedPreconditionError("the mapping has been unmapped")
        return send_mapping(self, mapping, publish, not mapping.memory.type_bits & HOST_COHERENT,
                            links)

    def synchronize(self, timeout=None):
        """Block until all earlier work has ended. Raise the first failure not yet collected."""
        cdef int64_t deadline = to_deadline(timeout)
        cdef Handle handle = self.ledger.last_unsettled(INT64_MAX)
        cdef int64_t through = 0 if handle is None else handle.node.sequence
        while handle is not None:
            if not wait_for_node(handle.node, deadline):
                raise TimeoutError(f"{self!r} has not finished after {timeout} s")
            handle = self.ledger.last_unsettled(through)
        retire_line(self.ledger.line)
        handle = self.ledger.first_uncollected()
        if handle is not None:
            raise collect_error(handle.node)

    def has_pending_work(self):
        """Return whether any work has yet to end, without blocking."""
        return self.ledger.last_unsettled(INT64_MAX) is not None

    def to_dot(self):
        """Return the pending work as a Graphviz graph. A profiling queue adds what ran lately."""
        return draw_queue(self.ledger, self.label, list(self.history or ()))

    def close(self):
        """Finish the work that can run, cancel the work that never can, and take no more."""
        require_outside_calls_of([self.ledger])
        self.ledger.closed = True
        drain([self.ledger], "its queue was closed first")


cdef Queue new_queue(Backend device, object mode, bint profile, object label):
    cdef Queue queue = Queue.__new__(Queue, Ledger)
    cdef Ledger ledger = Ledger.__new__(Ledger)
    device.require_open()
    ledger.mode = to_choice(mode, QueueMode, "mode")
    ledger.device = device
    ledger.line = new_line(device.pool)
    ledger.line.execute, ledger.line.state = device.execute, device.state
    ledger.line.ordered = ledger.mode != ASYNC
    ledger.line.profiled = profile
    queue.ledger, queue.mode, queue.label = ledger, mode, to_label(label)
    queue.may_bypass = device.is_host and not profile and not debugging
    if profile:
        queue.history = deque(maxlen=HISTORY_LENGTH)
    return queue


cdef Event send(Queue queue, Payload payload, Links links, int ordering):
    cdef Event event = enqueue(queue.ledger, payload, links, ordering)
    if queue.history is not None:
        queue.history.append((handle_of(hold_node(event.node)),
                              None if payload is None else payload.describe()))
    if queue.ledger.mode == SYNC:
        event.wait()
    return event


cdef inline bint is_clear(Queue queue) noexcept:
    """Whether a brief transfer may run inside the call. The ledger's critical section is held."""
    cdef Line* line = queue.ledger.line
    # In this order: a node that fails blocks the line before it leaves it.
    return (queue.may_bypass and not scoped_ranges and is_accepting(queue.ledger)
            and not (line.ordered and load_acquire(&line.length))
            and not load_acquire(&line.blocked))


cdef inline bint bypass(Queue queue, const Draft* draft) noexcept:
    with cython.critical_section(queue.ledger):
        if not is_clear(queue):
            return False
        run_in_place(&draft.command, draft.command.dst, draft.command.src)
    return True


cdef inline Event send_draft(Queue queue, Draft* draft, object wait, object signal):
    cdef Links links = None
    if wait is not () or signal is not ():
        links = check_links(queue.ledger, wait, signal)
    if (not (draft.off_host or draft.has_slots or draft.may_write_revocable)
            and (links is None or not links.waits and not links.signals)
            and runs_in_place(&draft.command) and bypass(queue, draft)):
        return new_event()
    require_accepting(queue.ledger)
    require_no_slots(draft)
    accept(queue.ledger.device, draft)
    cdef Batch batch = batch_of_draft(queue.ledger.device, draft)
    require_unmapped(batch)
    begin_writes(batch)
    return send(queue, batch, links, 0)


cdef Event send_marker(Queue queue, object wait, object signal, int ordering):
    cdef Links links = check_links(queue.ledger, wait, signal)
    if links is None or not links.has_waits:
        ordering |= AFTER_ALL_EARLIER
    return send(queue, None, links, ordering)


cdef Event send_mapping(Queue queue, Mapping mapping, object action, bint is_needed, Links links):
    cdef Payload payload = new_call(action, (mapping,)) if is_needed else Payload.__new__(Payload)
    payload.known_footprint = footprint_of_accesses(&mapping.bytes_used, mapping.size > 0)
    return send(queue, payload, links, 0)
