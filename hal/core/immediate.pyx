"""Runs commands on the calling thread."""
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from hal.core.backend cimport accept, execute_run, host
from hal.core.brief cimport is_brief, run_in_place, runs_in_place
from hal.core.command cimport Access, Command, DISPATCH, list_accesses, MOST_REGIONS, Operation
from hal.core.dispatch cimport dispatch_of, known_cost
from hal.core.draft cimport kept_by
from hal.core.guard cimport may_conflict, wait_for_conflicts
from hal.core.memory cimport check_owner, is_revocable, owner_of, Revocable
from hal.core.run cimport deliver_remarks, has_failed, open_run, Pass, take_fault, take_remarks
from hal.native.sync cimport load_relaxed, this_thread
from hal.runtime.context cimport Context
from hal.runtime.interpreter cimport is_main_thread
from hal.runtime.pool cimport no_helpers

from hal.core.errors import InvalidArgumentError

cnp.import_array()

# What a signal handler raised. Only the main thread touches it.
cdef object interrupted_by = None


cdef bint handle_signals(Context* context) noexcept nogil:
    global interrupted_by
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            interrupted_by = error
            return True
    return False


cdef int execute_here(Backend device, Run* run, int64_t cost) except -1:
    return execute_with(device, device.execute, device.state, run, cost)


cdef int execute_with(Backend device, Execute execute, void* state, Run* run,
                      int64_t cost) except -1:
    global interrupted_by
    if device.is_host and is_brief(cost):
        run.context.pool = no_helpers
        execute_run(execute, state, run)
        return 0
    run.context.pool = device.pool
    if is_main_thread():
        run.context.poll = handle_signals
        run.context.poller = this_thread()
    with nogil:
        execute_run(execute, state, run)
    if load_relaxed(&run.context.interrupted):
        error, interrupted_by = interrupted_by, None
        take_fault(run)
        take_remarks(run)
        raise error
    return 0


cdef int require_no_slots(const Draft* draft) except -1:
    if draft.has_slots:
        raise InvalidArgumentError("a slot or temporary is an operand of its command buffer only")
    return 0


cdef int wait_for_operands(const Command* command) except -1:
    cdef Access accesses[MOST_REGIONS]
    return wait_for_conflicts(accesses, list_accesses(command, accesses), command.kind == DISPATCH)


cdef int begin_writes(Draft* draft) except -1:
    cdef Access accesses[MOST_REGIONS]
    cdef Revocable owner
    cdef int index
    for operand in kept_by(draft):
        if is_revocable(owner_of(operand)):
            owner = <Revocable>owner_of(operand)
            for index in range(list_accesses(&draft.command, accesses)):
                if (accesses[index].writes and accesses[index].start < owner.end
                        and owner.start < accesses[index].end):
                    owner.begin_write()
    return 0


cdef int run_on_device(Draft* draft) except -1:
    cdef Backend device = host
    cdef Pass only = Pass(&draft.command, 1, NULL, NULL, 0, NULL, NULL)
    cdef Run run
    require_no_slots(draft)
    if draft.off_host or draft.device != NULL and not (<Backend>draft.device).closed:
        device = <Backend>draft.device
    if draft.off_host:
        device.require_open()
        accept(device, draft)
        _lowered = device.lower(None, &only)
    open_run(&run, &only, 1, 1)
    execute_here(device, &run, known_cost(dispatch_of(<Operation*>draft.command.detail))
                 if draft.command.kind == DISPATCH else draft.command.length)
    error = take_fault(&run) if has_failed(&run) else None
    if run.remarks != NULL:
        deliver_remarks(&run)
    if error is not None:
        raise error
    return 0


cdef int run_now(Draft* draft) except -1:
    if may_conflict() and draft.may_wait:
        wait_for_operands(&draft.command)
        draft.has_waited = True
    if draft.has_waited:
        for operand in kept_by(draft):
            check_owner(operand)
    if draft.may_write_revocable:
        begin_writes(draft)
    if not draft.off_host and not draft.has_slots and runs_in_place(&draft.command):
        run_in_place(&draft.command, draft.command.dst, draft.command.src)
        return 0
    return run_on_device(draft)
