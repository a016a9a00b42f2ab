"""Runs a pass by its plan: level after level, and the steps of a level at once."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from hal.core.command cimport Command, is_transfer
from hal.core.plan cimport HOME_ALIGNMENT, Home, Level, Plan, Step
from hal.core.run cimport OUT_OF_MEMORY, Pass, Run, fail_command, has_failed
from hal.host.chain cimport execute_chain
from hal.host.items cimport IN_TILE
from hal.host.memory cimport Block, acquire_block, release_block
from hal.host.processor cimport execute_command, execute_in_order
from hal.native.sync cimport load_relaxed
from hal.runtime.context cimport is_interrupted
from hal.runtime.pool cimport measured_for, parallel_for
from hal.runtime.trace cimport Span, close_span, is_tracing, open_span
from hal.runtime.tuning cimport CHUNK_COST


cdef struct Stage:
    Run* run
    const Pass* current
    const Step* steps


cdef inline void execute_step(Run* run, const Pass* current, const Step* step) noexcept nogil:
    cdef Command whole
    cdef Span span
    cdef bint tracing = is_tracing()
    if step.chain != NULL:
        if tracing:
            open_span(&span, "chain")
        execute_chain(run, current, step.chain, step.cost)
        if tracing:
            close_span(&span, step.cost)
    elif step.merged and not tracing:
        whole = current.commands[step.first]  # a plain transfer, which cannot fail
        whole.length = step.merged
        execute_command(run, current, &whole)
    else:
        execute_in_order(run, current, step.first, step.first + step.count)


cdef int execute_steps(void* argument, int64_t begin, int64_t end) noexcept nogil:
    """Only an interrupt stops this: steps that come before a failure must still run."""
    cdef const Stage* stage = <Stage*>argument
    cdef const Step* step
    cdef int64_t index, unpolled = 0
    for index in range(begin, end):
        step = stage.steps + index
        if step.first < load_relaxed(&stage.run.failed_at):
            execute_step(stage.run, stage.current, step)
        unpolled += step.cost
        if (load_relaxed(&stage.run.context.interrupted)
                or (unpolled > CHUNK_COST or step.chain != NULL
                    or not is_transfer(stage.current.commands + step.first))
                and is_interrupted(&stage.run.context)):
            return 1
        if unpolled > CHUNK_COST:
            unpolled = 0
    return 0


cdef int execute_levels(Run* run, const Pass* current) noexcept nogil:
    cdef const Plan* plan = current.plan
    cdef Stage stage = Stage(run, current, NULL)
    cdef Level* level
    cdef int64_t index, count
    cdef int stopped
    for index in range(plan.level_count):
        level = plan.levels + index
        stage.steps = plan.steps + plan.level_starts[index]
        count = plan.level_starts[index + 1] - plan.level_starts[index]
        if level.serial:
            stopped = execute_steps(&stage, 0, count)
        elif level.has_kernels or level.largest > CHUNK_COST:
            stopped = measured_for(&run.context, execute_steps, &stage, count, &level.meter, False)
        else:
            stopped = parallel_for(&run.context, execute_steps, &stage, count, level.cost)
        if stopped:
            return 1
    return has_failed(run)


cdef int execute_planned(Run* run, const Pass* current) noexcept nogil:
    cdef const Plan* plan = current.plan
    if plan.home_count == 0:
        return execute_levels(run, current)
    cdef Pass housed = current[0]
    cdef Block block
    cdef const Home* home
    cdef int64_t index
    cdef uint64_t* slots = <uint64_t*>malloc(current.slot_count * sizeof(uint64_t))
    if slots == NULL or plan.block_size and not acquire_block(&block, plan.block_size,
                                                              HOME_ALIGNMENT):
        free(slots)
        return fail_command(run, current, current.commands, OUT_OF_MEMORY,
                            "no memory for the temporaries of the command buffer")
    memcpy(slots, current.slots, current.slot_count * sizeof(uint64_t))
    for index in range(plan.home_count):
        home = plan.homes + index
        slots[home.slot] = home.offset + (IN_TILE if home.in_tile else <uint64_t>block.data)
    housed.slots = slots
    cdef int status = execute_levels(run, &housed)
    if plan.block_size:
        release_block(&block)
    free(slots)
    return status
