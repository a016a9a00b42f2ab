"""Gathers programs and bindings, or a lone command, into the passes that a back end executes."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy

from hal.core.bindings cimport bind, Bound
from hal.core.brief cimport is_brief
from hal.core.command cimport Access, APPLY, is_transfer, list_accesses, name_of
from hal.core.draft cimport kept_by
from hal.core.footprint cimport Footprint, footprint_of, footprint_of_accesses, union_of
from hal.core.mapping cimport scoped_ranges
from hal.core.memory cimport hold, is_revocable, owner_of, Revocable
from hal.core.run cimport open_run

from collections.abc import Mapping

from hal.core.errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError

cnp.import_array()


@cython.final
@cython.no_gc
cdef class Batch(Payload):
    """What one run or submission executes."""

    def __dealloc__(self):
        if self.passes != &self.only:
            PyMem_Free(self.passes)
        PyMem_Free(self.lone.detail)
        PyMem_Free(self.watched)

    cdef void open(self, Run* run) noexcept:
        open_run(run, self.passes, self.pass_count, self.total)
        if self.label is not None:
            run.label = self.label

    cdef str describe(self):
        cdef int64_t index
        if self.label is not None:
            return self.label.decode()
        if self.parts is None:
            return name_of(&self.lone).decode(errors="replace")
        return f"{sum([self.passes[index].count for index in range(self.pass_count)])} commands"

    cdef list owners(self):
        cdef list found = [], pending = [self.first_kept, self.last_kept, *(self.kept or ()),
                                         *(self.parts or ())]
        cdef set seen = set()
        while pending:
            owner = pending.pop()
            if isinstance(owner, Bound):
                pending += [(<Bound>owner).program, *(<Bound>owner).kept]
            elif not isinstance(owner, Program):
                found.append(owner)
            elif owner not in seen:
                seen.add(owner)
                pending += (<Program>owner).kept.values()
        return found

    cdef int outline(self, Access* ranges) except -1:
        if self.parts is None:
            return list_accesses(&self.lone, ranges)
        return Payload.outline(self, ranges)

    cdef Footprint footprint(self):
        with cython.critical_section(self):
            if self.known_footprint is None:
                self.known_footprint = (footprint_of(&self.lone, 1) if self.parts is None
                                        else footprint_of_parts(self.parts))
            return self.known_footprint


cdef Footprint footprint_of_parts(list parts):
    cdef list pieces = []
    for part in parts:
        if isinstance(part, Bound):
            pieces.append(footprint_of_accesses((<Bound>part).accesses, (<Bound>part).access_count))
            part = (<Bound>part).program
        pieces.append((<Program>part).footprint())
    return union_of(pieces)


cdef list to_binding_sets(object bindings, list programs):
    cdef list sets = []
    names = ((<Program>programs[0]).named_slots if len(programs) == 1 else
             {name for program in programs for name in (<Program>program).named_slots})
    for each in bindings if isinstance(bindings, (list, tuple)) else (bindings,):
        if type(each) is not dict and not isinstance(each, Mapping):
            raise TypeError("bindings must be a dict of operands by slot name, or a list of them, "
                            f"not {type(each).__name__}")
        sets.append(dict(each))
        for name in <dict>sets[-1]:
            if name not in names:
                raise InvalidArgumentError(f"bindings has {name!r}, but no slot has that name")
    if not sets:
        raise InvalidArgumentError("bindings is an empty list")
    return sets


cdef inline int add_if_revocable(Batch batch, object operand) except -1:
    if is_revocable(owner_of(operand)):
        if batch.revocables is None:
            batch.revocables = []
        batch.revocables.append(<object>owner_of(operand))
    return 0


cdef int add_pass(Batch batch, Backend device, Program program, dict bindings) except -1:
    cdef Pass* added = batch.passes + len(batch.parts)
    cdef Bound bound = None
    for revocable in program.revocables:
        (<Revocable>revocable).check()
        add_if_revocable(batch, revocable)
    if program.slots:
        bound = bind(device, program, {} if bindings is None else bindings)
        program = bound.program
        for binding in bound.described:
            add_if_revocable(batch, binding)
    added[0] = pass_of(program, device.is_host)
    if bound is not None:
        added.slots, added.slot_count = bound.addresses, len(program.slots)
    batch.parts.append(program if bound is None else bound)
    if not device.is_host:
        batch.kept.append(device.lower(program, added))
    batch.cost = max(batch.cost, cost_of(program))
    return 0


cdef Batch batch_of_programs(Backend device, list programs, object bindings, int64_t repeat):
    cdef Batch batch = Batch.__new__(Batch)
    cdef list sets = [None] if bindings is None else to_binding_sets(bindings, programs)
    cdef int64_t count = len(programs)
    if count > 1 and repeat > INT64_MAX // count:
        raise OutOfRangeError(f"repeat is {repeat}, but the limit is {INT64_MAX // count}")
    batch.total = repeat * count
    batch.pass_count = len(sets) * count
    batch.passes = (&batch.only if batch.pass_count <= 1
                    else <Pass*>PyMem_Malloc(batch.pass_count * sizeof(Pass)))
    if batch.passes == NULL:
        raise MemoryError()
    batch.parts = []
    if not device.is_host:
        batch.kept = []
    for each in sets:
        for program in programs:
            add_pass(batch, device, program, each)
    batch.cost = cost_of_repeats(batch.cost, batch.total)
    return batch


cdef Batch batch_of_draft(Backend device, Draft* draft):
    cdef Batch batch = Batch.__new__(Batch)
    batch.lone = draft.command
    if draft.command.detail != NULL:
        batch.lone.detail = PyMem_Malloc(draft.command.detail_size)
        if batch.lone.detail == NULL:
            raise MemoryError()
        memcpy(batch.lone.detail, draft.command.detail, draft.command.detail_size)
    batch.only = Pass(&batch.lone, 1, NULL, NULL, 0, NULL, NULL)
    batch.passes, batch.pass_count, batch.total = &batch.only, 1, 1
    batch.cost = draft.command.length
    # An apply's length is brief only if its loop is bounded and has been timed.
    if not (is_transfer(&draft.command) or draft.command.kind == APPLY and is_brief(batch.cost)):
        batch.cost = INT64_MAX
    if device.is_host and 1 <= draft.kept_count <= 2:
        batch.first_kept = hold(<object>draft.kept[0])
        batch.last_kept = hold(<object>draft.kept[draft.kept_count - 1])
        add_if_revocable(batch, batch.first_kept)
        add_if_revocable(batch, batch.last_kept)
        return batch
    batch.kept = [hold(operand) for operand in kept_by(draft)]
    for owner in batch.kept:
        add_if_revocable(batch, owner)
    if not device.is_host:
        batch.label = <bytes>name_of(&batch.lone)  # such a device traces no single commands
        batch.kept.append(device.lower(None, &batch.only))
    return batch


cdef int require_unmapped(Batch batch) except -1:
    cdef Access mapped
    if scoped_ranges:
        for mapped.start, mapped.end, mapped.writes in list(scoped_ranges.values()):
            if batch.footprint().conflicts_with(&mapped):
                raise FailedPreconditionError(
                    f"the work conflicts with an open SCOPED mapping of {mapped.end - mapped.start}"
                    " bytes: unmap it first, or map it PERSISTENT")
    return 0


cdef int begin_writes(Batch batch) except -1:
    cdef Revocable revocable
    cdef Access read
    for revocable in batch.revocables or ():
        read = Access(revocable.start, revocable.end, False)  # which conflicts only with writes
        if batch.footprint().conflicts_with(&read):
            revocable.begin_write()
    return 0


cdef int pin_revocables(Batch batch) except -1:
    cdef Revocable revocable
    if batch.revocables is not None:
        batch.watched = <WatchedAddress*>PyMem_Malloc(
            len(batch.revocables) * sizeof(WatchedAddress))
        if batch.watched == NULL:
            raise MemoryError()
        for revocable in batch.revocables:
            batch.watched_count += revocable.pin(batch.watched + batch.watched_count)
    return 0
