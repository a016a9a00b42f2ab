"""The planner: which commands may run at once, and in what order."""
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memset

from hal.core.command cimport (
    BARRIER,
    BLOCKS,
    MOST_REGIONS,
    STRIDED,
    Access,
    Command,
    list_accesses,
)
from hal.core.levels cimport Leveler, new_leveler, resized


cdef class Planned:
    def __dealloc__(self):
        free(self.plan.steps)
        free(self.plan.level_starts)


cdef int sort_by_level(Planned planned, const int64_t* levels, int64_t level_count) except -1:
    """Reorder the steps by level, keeping their order within each."""
    cdef Plan* plan = &planned.plan
    cdef int64_t index
    cdef int64_t* starts = <int64_t*>resized(NULL, (level_count + 2) * sizeof(int64_t))
    plan.level_starts = starts
    plan.level_count = level_count
    memset(starts, 0, (level_count + 2) * sizeof(int64_t))
    for index in range(planned.step_count):
        starts[levels[index] + 2] += 1
    for index in range(level_count):
        starts[index + 2] += starts[index + 1]
    cdef Step* steps = <Step*>resized(NULL, planned.step_count * sizeof(Step))
    for index in range(planned.step_count):
        steps[starts[levels[index] + 1]] = plan.steps[index]
        starts[levels[index] + 1] += 1
    free(plan.steps)
    plan.steps = steps
    return 0


cdef Planned make_plan(const Command* commands, int64_t count, list slots, bint tiled):
    cdef Planned planned = Planned.__new__(Planned)
    cdef Leveler leveler = new_leveler(count)
    cdef Access accesses[MOST_REGIONS]
    cdef int64_t index
    cdef int access_count
    planned.plan.steps = <Step*>resized(NULL, count * sizeof(Step))
    for index in range(count):
        leveler.at_barrier |= commands[index].kind == BARRIER
        access_count = list_accesses(commands + index, accesses)
        if access_count or commands[index].kind >= STRIDED:
            leveler.add_accesses(accesses, access_count)
            leveler.end_step(commands[index].kind >= BLOCKS)
            planned.plan.steps[planned.step_count] = Step(index, 1, commands[index].length, NULL)
            planned.step_count += 1
    leveler.finish()
    sort_by_level(planned, leveler.levels, leveler.level_count)
    return planned
