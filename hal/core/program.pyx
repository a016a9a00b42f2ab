"""One recording: its commands, their details, and the set that keeps their operands alive."""
cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_RawFree, PyMem_RawMalloc, PyMem_RawRealloc
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy

from hal.core.bits cimport FOR_CONSTANT, FOR_DISPATCH, FOR_TRANSFER, READ, WRITE
from hal.core.checks cimport refuse_range
from hal.core.command cimport (
    COPY, DETAIL_ALIGNMENT, FILL, IN_SLOT, is_transfer, MOST_SLOTS, Operation, Region, regions_of,
    resolve, slot_address, slot_index, SLOT_SHIFT, STRIDED,
)
from hal.core.draft cimport kept_by
from hal.core.footprint cimport footprint_of
from hal.core.memory cimport hold, is_revocable, new_view, owner_of, size_of, to_dtype
from hal.core.planner cimport make_plan
from hal.native.sync cimport scatter
from hal.runtime.tuning cimport COMMAND_COST

from hal.core.errors import FailedPreconditionError, InvalidArgumentError, ResourceExhaustedError

cnp.import_array()

cdef enum:
    # Planning a command costs about as much as moving this many bytes.
    PLANNING_COST = 4096
    LARGEST_ARENA_BLOCK = 1 << 20


@cython.final
cdef class Program:
    """The commands of one recording."""

    def __cinit__(self):
        self.kept = {}
        self.revocables = []
        self.slots = []
        self.named_slots = {}
        self.identity = object()
        self.signalled = set()
        self.restrided = {}

    def __dealloc__(self):
        cdef ArenaBlock* block
        PyMem_RawFree(self.commands)
        while self.arena != NULL:
            block = self.arena
            self.arena = block.previous
            PyMem_RawFree(block)

    cdef int record(self, Draft* draft) except -1:
        cdef int index
        if draft.has_slots:
            require_own_slots(self, kept_by(draft))
        with cython.critical_section(self):
            for index in range(draft.kept_count):
                self.keep_alive(<object>draft.kept[index])
            if draft.more_kept != NULL:
                for operand in <list>draft.more_kept:
                    self.keep_alive(operand)
            self.append(&draft.command)
            if draft.has_slots:
                note_slot_use(self, &draft.command)
        return 0

    cdef int keep_alive(self, object operand) except -1:
        """Keep what owns the operand's bytes, so that its many views and subspans cost nothing."""
        cdef PyObject* owner = owner_of(operand)
        cdef PyObject** recent = &self.recently_kept[scatter(<uint64_t>owner) >> 2]
        if recent[0] != owner:
            add_owner(self, <object>owner)
            recent[0] = owner
        return 0

    cdef void* copy_detail(self, const Command* command) except NULL:
        cdef int64_t capacity, size = -(-<int64_t>command.detail_size & -DETAIL_ALIGNMENT)
        cdef ArenaBlock* block = self.arena
        if block == NULL or self.arena_used + size > block.capacity:
            capacity = max(size, min(2 * block.capacity, <int64_t>LARGEST_ARENA_BLOCK)
                           if block != NULL else 1024)
            block = <ArenaBlock*>PyMem_RawMalloc(sizeof(ArenaBlock) + capacity)
            if block == NULL:
                raise ResourceExhaustedError("no memory to record another command")
            block[0] = ArenaBlock(self.arena, capacity)
            self.arena, self.arena_used = block, 0
        self.arena_used += size
        return memcpy(<char*>(block + 1) + self.arena_used - size, command.detail,
                      command.detail_size)

    cdef int append(self, const Command* command) except -1:
        if self.sealed:
            raise FailedPreconditionError("the command buffer was ended during this call")
        if self.count == self.capacity:
            resize(self, max(2 * self.capacity, 16))
        cdef Command* added = self.commands + self.count
        added[0] = command[0]
        if command.detail != NULL:
            added.detail = self.copy_detail(command)
        self.count += 1
        self.cost += min(command.length, INT64_MAX // 2 - self.cost) + COMMAND_COST
        self.has_kernels |= not is_transfer(command)
        return 0

    cdef int inherit(self, Program source, uint64_t* addresses) except -1:
        cdef Slot slot, own
        for slot in source.slots:
            if slot.name is None:
                own = self.add_slot(None, slot.shape, slot.dtype).source
                addresses[slot.index] = slot_address(own.index)
        with cython.critical_section(self):
            self.keep_alive(source)
            for revocable in source.revocables:
                self.keep_alive(revocable)
        return 0

    cdef int extend(self, Program source, const uint64_t* addresses) except -1:
        cdef Command* command
        cdef Region* region
        cdef int64_t index
        cdef int operand
        with cython.critical_section(self):
            for index in range(source.count):
                self.append(source.commands + index)
                command = self.commands + self.count - 1
                if command.kind >= STRIDED:
                    for operand in range((<Operation*>command.detail).region_count):
                        region = regions_of(<Operation*>command.detail) + operand
                        region.address = resolve(region.address, addresses)
                elif command.kind <= FILL:
                    command.dst = resolve(command.dst, addresses)
                    if command.kind == COPY:
                        command.src = resolve(command.src, addresses)
                note_slot_use(self, command)
        return 0

    cdef BufferView add_slot(self, object name, tuple shape, object dtype):
        cdef Slot slot = Slot.__new__(Slot)
        slot.name, slot.recording, slot.shape = name, self.identity, shape
        slot.dtype = to_dtype(dtype)
        if name is not None:
            slot.label = f"the binding of slot {name!r}".encode()
        slot.size = size_of(shape, slot.dtype)
        if slot.size >> SLOT_SHIFT:
            refuse_range("the size of a slot", slot.size, (<int64_t>1 << SLOT_SHIFT) - 1)
        with cython.critical_section(self):
            if name in self.named_slots:
                require_same_slot(self.named_slots[name], shape, slot.dtype)
                slot = self.named_slots[name]
            elif self.sealed:
                raise FailedPreconditionError("the command buffer was ended during this call")
            else:
                slot.index = len(self.slots)
                if slot.index == MOST_SLOTS:
                    refuse_range("the number of slots and temporaries", slot.index + 1, MOST_SLOTS)
                self.slots.append(slot)
                if name is None:
                    self.has_temporaries = True
                else:
                    self.named_slots[name] = slot
        return new_view(slot, slot_address(slot.index), slot.dtype, shape)

    cdef int seal(self, bint for_host) except -1:
        with cython.critical_section(self):
            if self.sealed:  # by another thread: runs may be reading the commands
                return 0
            if self.capacity > 1024:
                resize(self, self.count)
            self.sealed = True
        self.plan_for_run(for_host)
        with cython.critical_section(self):
            self.runs = 0
        return 0

    cdef Planned plan_for_run(self, bint for_host):
        with cython.critical_section(self):
            if self.planned is not None:
                return self.planned
            self.runs += 1
            if for_host and not self.has_temporaries and (self.count <= 1 or (
                    self.runs == 1 and not self.has_kernels
                    and self.cost < self.count * PLANNING_COST)):
                return None
        return self.plan(for_host)

    cdef Planned plan(self, bint tiled):
        with cython.critical_section(self):
            planned = self.planned
        if planned is None:
            planned = make_plan(self.commands, self.count, self.slots, tiled)
        with cython.critical_section(self):
            if self.planned is None:  # the first plan stays: runs point into it
                self.planned = planned
            return self.planned

    cdef Footprint footprint(self):
        with cython.critical_section(self):
            if self.known_footprint is None:
                self.known_footprint = footprint_of(self.commands, self.count)
            return self.known_footprint


cdef int add_owner(Program program, object owner) except -1:
    key = <object><uint64_t><PyObject*>owner
    if key not in program.kept:
        program.kept[key] = hold(owner)
        if is_revocable(<PyObject*>owner):
            program.revocables.append(owner)
    return 0


cdef int resize(Program program, int64_t capacity) except -1:
    cdef void* moved = PyMem_RawRealloc(program.commands, capacity * sizeof(Command))
    if moved == NULL:
        raise ResourceExhaustedError(f"no memory to record {capacity} commands")
    program.commands, program.capacity = <Command*>moved, capacity
    return 0


cdef uint64_t* new_addresses(Program program) except NULL:
    cdef uint64_t* addresses = <uint64_t*>PyMem_Calloc(len(program.slots) + 1, sizeof(uint64_t))
    if addresses == NULL:
        raise MemoryError()
    return addresses


cdef int require_same_slot(Slot slot, tuple shape, cnp.dtype dtype) except -1:
    if slot.shape != shape or slot.dtype != dtype:
        raise InvalidArgumentError(f"slot {slot.name!r} is {slot.dtype} of shape {slot.shape}, "
                                   f"and cannot also be {dtype} of shape {shape}")
    return 0


cdef int require_own_slots(Program program, list operands) except -1:
    for operand in operands:
        if isinstance(operand, BufferView):
            source = (<BufferView>operand).source
            if isinstance(source, Slot) and (<Slot>source).recording is not program.identity:
                raise InvalidArgumentError(f"{operand!r} belongs to another recording")
    return 0


cdef void note_use(Program program, const Command* command, uint64_t address, int access) noexcept:
    cdef Slot slot
    if address & IN_SLOT:
        slot = <Slot>program.slots[slot_index(address)]
        slot.access_bits |= access
        slot.usage_bits |= (FOR_TRANSFER if is_transfer(command)
                            else FOR_DISPATCH if access & WRITE else FOR_CONSTANT)


cdef void note_slot_use(Program program, const Command* command) noexcept:
    cdef const Region* region
    cdef int index
    if command.kind >= STRIDED:
        for index in range((<Operation*>command.detail).region_count):
            region = regions_of(<Operation*>command.detail) + index
            note_use(program, command, region.address, region.access)
    elif command.kind <= FILL:
        note_use(program, command, command.dst, WRITE)
        if command.kind == COPY:
            note_use(program, command, command.src, READ)
