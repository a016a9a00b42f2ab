"""CommandBuffer: validate and plan once, run many times."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

from hal.core.apply cimport draft_apply
from hal.core.backend cimport accept
from hal.core.barriers cimport check_stage, draft_barrier
from hal.core.batch cimport (
    batch_of_programs, begin_writes, cost_of, cost_of_repeats, pass_of, require_unmapped,
)
from hal.core.blocks cimport draft_copy_blocks
from hal.core.checks cimport to_choice, to_flags, to_label, to_size, to_wait
from hal.core.command cimport BARRIER, Command, is_transfer, NOTHING, slot_address
from hal.core.command_graph cimport program_to_dot
from hal.core.dispatch cimport draft_dispatch
from hal.core.draft cimport close_draft, Draft, open_draft
from hal.core.footprint cimport Footprint
from hal.core.guard cimport may_conflict, wait_for_conflicts
from hal.core.immediate cimport execute_here
from hal.core.mapping cimport scoped_ranges
from hal.core.memory cimport Revocable, Slot, to_shape
from hal.core.payload cimport to_c_text
from hal.core.program cimport new_addresses, require_same_slot
from hal.core.run cimport (
    deliver_remarks, describe_fault, execution_error, has_failed, open_run, Pass, Run, take_fault,
)
from hal.core.transfers cimport draft_copy, draft_discard, draft_fill, draft_update

from weakref import ref

from hal.core.errors import FailedPreconditionError, InvalidArgumentError
from hal.core.flags import CommandBufferMode, CommandCategory, ExecutionStage

cdef enum:  # CommandCategory
    TRANSFERS = 1
    KERNELS = 2


@cython.final
cdef class CommandEvent:
    """Orders commands within one command buffer. Get one from `CommandBuffer.event`."""
    cdef object owner  # a weak reference to the command buffer

    def __init__(self):
        raise TypeError("command events come from CommandBuffer.event")


@cython.final
cdef class CommandBuffer:
    """A recording of commands. Get one from `Device.command_buffer`.

    Record between `begin` and `end`, or inside `with`. The result of a run is always that of
    running the commands one by one, in recorded order.
    """

    def __cinit__(self, key=None):
        if key is not Program:
            raise TypeError("command buffers come from Device.command_buffer")

    @property
    def categories(self):
        """The kinds of command that it accepts."""
        return CommandCategory(self.category_bits)

    def __len__(self):
        cdef Program program = current_program(self)
        return 0 if program is None else program.count

    def __repr__(self):
        name = "" if self.label is None else f" {self.label!r}"
        return f"<hal.CommandBuffer{name}, {state_of(current_program(self))}, {len(self)} commands>"

    def __enter__(self):
        self.begin()
        return self

    def __exit__(self, kind, error, traceback):
        if kind is None:
            self.end()
        else:
            replace_program(self, current_program(self), None)

    def begin(self):
        """Start a new recording. Runs of the previous one are not disturbed."""
        cdef Program previous = current_program(self)
        self.device.require_open()
        if (previous is not None and not previous.sealed
                or not replace_program(self, previous, Program.__new__(Program))):
            raise FailedPreconditionError("the command buffer is already recording")

    def end(self):
        """Finish the recording and plan it."""
        recording(self).seal(self.device.is_host)

    def fill(self, dst, pattern, offset=0, length=None):
        """Record `hal.fill`."""
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_fill(&draft, dst, pattern, offset, length)
            record(self, program, &draft)
        finally:
            close_draft(&draft)

    def copy(self, dst, src, dst_offset=None, src_offset=None, length=None):
        """Record `hal.copy`. `src` is read each time the command runs."""
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_copy(&draft, dst, src, dst_offset, src_offset, length)
            record(self, program, &draft)
        finally:
            close_draft(&draft)

    def update(self, dst, data, offset=None):
        """Record a copy of `data` as it is now."""
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_update(&draft, dst, data, offset)
            record(self, program, &draft)
        finally:
            close_draft(&draft)

    def copy_blocks(self, dst, src, dst_index=None, src_index=None, block_size=None, axis=0,
                    skip=None):
        """Record `hal.copy_blocks`. An index list is captured now; an array is read each run."""
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_copy_blocks(&draft, dst, src, dst_index, src_index, block_size, axis, skip)
            record(self, program, &draft)
        finally:
            close_draft(&draft)

    def dispatch(self, kernel, grid, *args, offset=None, workgroup_size=None):
        """Record `hal.dispatch`."""
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_dispatch(&draft, kernel, grid, args, offset, workgroup_size)
            record(self, program, &draft)
        finally:
            close_draft(&draft)

    def apply(self, function, *inputs, out=None):
        """Record `hal.apply`, and return its output.

        An output that is None is a temporary: an operand of later commands, private to each run.
        """
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            result = draft_apply(&draft, function, inputs, out, make_temporary, program)
            record(self, program, &draft)
            return result
        finally:
            close_draft(&draft)

    def discard(self, dst, offset=0, length=None):
        """Record that the contents of a range are no longer needed."""
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_discard(&draft, dst, offset, length)
            accept(self.device, &draft)
            program.record(&draft)
        finally:
            close_draft(&draft)

    @cython.binding(True)
    def barrier(self, source_stage=ExecutionStage.ALL, target_stage=ExecutionStage.ALL,
                memory_barriers=(), buffer_barriers=()):
        """Hold later commands until earlier ones end. Only undeclared effects of kernels need it.

        A memory barrier is `(source_scope, target_scope)`, and a buffer barrier is
        `(source_scope, target_scope, buffer[, offset[, length]])`.
        """
        cdef Program program = recording(self)
        cdef Draft draft
        open_draft(&draft)
        try:
            draft_barrier(&draft, source_stage, target_stage, memory_barriers, buffer_barriers)
            accept(self.device, &draft)
            program.record(&draft)
        finally:
            close_draft(&draft)

    def event(self):
        """Return a new command event, for use in this command buffer."""
        cdef CommandEvent event = CommandEvent.__new__(CommandEvent)
        event.owner = ref(self)
        return event

    @cython.binding(True)
    def signal_event(self, event, stage=ExecutionStage.ALL):
        """Set `event` once the commands so far have ended."""
        mark_event(self, event, stage).add(event)

    @cython.binding(True)
    def reset_event(self, event, stage=ExecutionStage.ALL):
        """Clear `event`."""
        mark_event(self, event, stage).discard(event)

    @cython.binding(True)
    def wait_events(self, events, source_stage=ExecutionStage.ALL, target_stage=ExecutionStage.ALL,
                    memory_barriers=(), buffer_barriers=()):
        """Hold later commands until `events` are set. Earlier commands must have signalled them."""
        cdef Program program = recording(self)
        for event in (events,) if isinstance(events, CommandEvent) else events:
            require_own_event(self, event)
            if event not in program.signalled:
                raise FailedPreconditionError(
                    "no earlier command has signalled this event, so the wait would never end")
        self.barrier(source_stage, target_stage, memory_barriers, buffer_barriers)

    def slot(self, name, shape, dtype):
        """Return an operand that each run supplies in `bindings`; with shape `()`, a scalar."""
        if not isinstance(name, str):
            raise TypeError(f"a slot's name must be a str, not {type(name).__name__}")
        return recording(self).add_slot(to_label(name), to_shape(shape), dtype)

    def run(self, bindings=None, repeat=None, *, wait=True):
        """Run the commands `repeat` times, and return when they are done.

        `bindings` is a dict of operands by slot name, or a list of dicts to take in turn. Without
        `repeat` the commands run once for each dict.
        """
        cdef bint may_wait = to_wait(wait)
        cdef Run run
        cdef Pass only
        cdef Program program = ready(self)
        if bindings is None and needs_no_batch(self, program):
            only = pass_of(program, True)
            open_run(&run, &only, 1, count_repeats(repeat, None))
            if self.encoded_label is not None:
                run.label = self.encoded_label
            finish_run(self.device, &run, cost_of_repeats(cost_of(program), run.total))
            return
        cdef Batch batch = take_batch(self.device, (self,), bindings, repeat, may_wait)
        batch.open(&run)
        finish_run(self.device, &run, batch.cost)

    def replay(self, CommandBuffer other):
        """Append these commands to `other`, which is recording. Slots merge by name."""
        cdef Program source = ready(self), target = recording(other)
        cdef int64_t index
        cdef Slot slot
        if other.device is not self.device and not (other.device.is_host and self.device.is_host):
            raise InvalidArgumentError(f"{self!r} is for {self.device!r}, not {other.device!r}")
        for index in range(source.count):
            if source.commands[index].kind not in (BARRIER, NOTHING):
                require_category(other, source.commands + index)
        for slot in source.named_slots.values():
            if slot.name in target.named_slots:
                require_same_slot(target.named_slots[slot.name], slot.shape, slot.dtype)
        cdef uint64_t* addresses = new_addresses(source)
        try:
            for slot in source.named_slots.values():
                merged = target.add_slot(slot.name, slot.shape, slot.dtype).source
                addresses[slot.index] = slot_address((<Slot>merged).index)
            target.inherit(source, addresses)
            target.extend(source, addresses)
        finally:
            PyMem_Free(addresses)

    def to_dot(self):
        """Return Graphviz text for the commands, their dependencies and the chains they form."""
        return program_to_dot(ready(self), self.device.is_host, self.label)


cdef CommandBuffer new_command_buffer(Backend device, object mode, object categories, object label):
    cdef CommandBuffer created = CommandBuffer.__new__(CommandBuffer, Program)
    device.require_open()
    created.device = device
    created.one_shot = to_choice(mode, CommandBufferMode, "mode")
    created.category_bits = to_flags(categories, CommandCategory, "categories", TRANSFERS | KERNELS)
    created.mode = mode
    created.label = to_label(label)
    created.encoded_label = None if label is None else to_c_text(created.label)
    return created


cdef inline Program current_program(CommandBuffer commands):
    with cython.critical_section(commands):
        return commands.program


cdef bint replace_program(CommandBuffer commands, Program expected, Program program) except -1:
    with cython.critical_section(commands):
        if commands.program is not expected:
            return False
        commands.program = program
    return True


cdef str state_of(Program program):
    return "initial" if program is None else "ready" if program.sealed else "recording"


cdef int refuse_to_record(Program program) except -1:
    raise FailedPreconditionError(
        f"the command buffer is {state_of(program)}, not recording: call begin(), or use `with`")


cdef inline Program recording(CommandBuffer commands):
    cdef Program program = current_program(commands)
    if program is None or program.sealed:
        refuse_to_record(program)
    return program


cdef Program ready(CommandBuffer commands):
    cdef Program program = current_program(commands)
    if program is not None:
        with cython.critical_section(program):  # so that all that end() did is seen
            if program.sealed:
                return program
    raise FailedPreconditionError(
        f"the command buffer is {state_of(program)}, not ready: " + (
            "call end() first" if program is not None
            else "a ONE_SHOT recording runs once" if commands.one_shot else "record it first"))


cdef int refuse_category(CommandBuffer commands, int category) except -1:
    raise FailedPreconditionError(f"this is a {CommandCategory(category).name} command, but the "
                                  f"command buffer's categories are {commands.categories.name}")


cdef inline int require_category(CommandBuffer commands, const Command* command) except -1:
    cdef int category = TRANSFERS if is_transfer(command) else KERNELS
    return 0 if commands.category_bits & category else refuse_category(commands, category)


cdef inline int record(CommandBuffer commands, Program program, Draft* draft) except -1:
    require_category(commands, &draft.command)
    accept(commands.device, draft)
    return program.record(draft)


cdef object make_temporary(object program, int ndim, const int64_t* shape, cnp.dtype dtype):
    return (<Program>program).add_slot(None, tuple([shape[axis] for axis in range(ndim)]), dtype)


cdef int require_own_event(CommandBuffer commands, object event) except -1:
    if not isinstance(event, CommandEvent):
        raise TypeError(f"expected an event from CommandBuffer.event, not {type(event).__name__}")
    if (<CommandEvent>event).owner != ref(commands):
        raise InvalidArgumentError("the event belongs to another command buffer: "
                                   "use a semaphore between command buffers")
    return 0


cdef set mark_event(CommandBuffer commands, object event, object stage):
    cdef Program program = recording(commands)
    cdef Draft draft
    require_own_event(commands, event)
    check_stage(stage, "stage")
    open_draft(&draft)
    draft.command = Command(NOTHING, 0, 0, 0, 0, NULL)
    program.record(&draft)
    return program.signalled


cdef inline bint needs_no_batch(CommandBuffer commands, Program program) noexcept:
    """Whether a run has nothing to check, bind, use up or wait for."""
    return (not program.slots and not program.revocables and not commands.one_shot
            and commands.device.is_host and not commands.device.closed
            and not scoped_ranges and not may_conflict())


cdef inline int finish_run(Backend device, Run* run, int64_t cost) except -1:
    execute_here(device, run, cost)
    error = execution_error(describe_fault(run), take_fault(run)) if has_failed(run) else None
    if run.remarks != NULL:
        deliver_remarks(run)
    if error is not None:
        raise error
    return 0


cdef inline int64_t count_repeats(object repeat, object bindings) except -1:
    if repeat is not None:
        return to_size(repeat, "repeat")
    return len(bindings) if isinstance(bindings, (list, tuple)) else 1


cdef Batch take_batch(Backend device, tuple command_buffers, object bindings, object repeat,
                      bint waits):
    cdef CommandBuffer commands
    cdef Footprint footprint
    cdef int64_t times = count_repeats(repeat, bindings)
    cdef list programs = [], labels = []
    cdef set one_shots = None
    device.require_open()
    for each in command_buffers:
        if not isinstance(each, CommandBuffer):
            raise TypeError(f"expected a hal.CommandBuffer, not {type(each).__name__}")
        commands = <CommandBuffer>each
        if commands.device is not device and not (device.is_host and commands.device.is_host):
            raise InvalidArgumentError(f"{commands!r} is for {commands.device!r}, not {device!r}")
        programs.append(ready(commands))
        if commands.label is not None:
            labels.append(commands.label)
        if commands.one_shot:
            one_shots = one_shots or set()
            if times > 1 or commands in one_shots:
                raise FailedPreconditionError("a ONE_SHOT recording runs once")
            one_shots.add(commands)
    cdef Batch batch = batch_of_programs(device, programs, bindings, times)
    if labels or not device.is_host:  # such a device traces no single commands
        batch.label = to_c_text(", ".join(labels) or "command buffer")
    require_unmapped(batch)
    if waits and may_conflict():
        footprint = batch.footprint()  # only kernels, of unknown cost, read what they write
        wait_for_conflicts(footprint.accesses, footprint.count, batch.cost == INT64_MAX)
        for revocable in batch.revocables or ():  # other threads have run meanwhile
            (<Revocable>revocable).check()
    begin_writes(batch)
    for index in range(len(programs)):
        commands = <CommandBuffer>command_buffers[index]
        if commands.one_shot and not replace_program(commands, programs[index], None):
            raise FailedPreconditionError("a ONE_SHOT recording runs once")
    return batch
