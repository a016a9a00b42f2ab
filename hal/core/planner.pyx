"""The planner: which commands run together, which may run at once, and in what order."""
cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset

from hal.core.apply cimport application_of, measured_cost
from hal.core.chains cimport Chainer, new_chainer
from hal.core.command cimport (
    APPLY,
    BARRIER,
    BLOCKS,
    COPY,
    FILL,
    MOST_REGIONS,
    STRIDED,
    Access,
    Command,
    Operation,
    is_transfer,
    list_accesses,
    regions_of,
)
from hal.core.levels cimport Leveler, new_leveler, resized
from hal.core.plan cimport Chain, Home, Level, Plan, Planned, Step
from hal.core.temporaries cimport Temporaries, find_temporaries
from hal.runtime.tuning cimport CHUNK_COST, COMMAND_COST, share_cost

cdef enum:
    BATCHES_PER_SHARE = 4

cdef int64_t DEAREST = 1LL << 40  # a cap on each cost, so that no sum wraps


cdef int64_t cost_of(const Command* command) noexcept:
    cdef const Operation* operation = <Operation*>command.detail
    cdef double cost = command.length
    cdef int64_t items
    cdef int index
    if command.kind == APPLY:
        items = application_of(operation).items
        cost = 0
        for index in range(operation.region_count):
            cost += <double>items * regions_of(operation)[index].itemsize / 4  # mostly in cache
        cost = max(cost, measured_cost(application_of(operation).routine, items))
    return COMMAND_COST + <int64_t>min(cost, <double>DEAREST)


cdef inline bint continues(const Command* first, int64_t length, const Command* next) noexcept:
    """Whether `next` does what `first` would do if it went on past `length` bytes."""
    if next.kind != first.kind or next.dst != first.dst + length:
        return False
    if first.kind == COPY:
        return next.src == first.src + length and (
            first.dst >= next.src + next.length or first.src >= next.dst + next.length)
    return (first.kind == FILL and next.detail_size == first.detail_size
            and memcmp(next.detail, first.detail, first.detail_size) == 0)


# Forms the steps in an order in which they may run, and has each given its level.
@cython.final
@cython.internal
cdef class Planner:
    cdef const Command* commands
    cdef int64_t count
    cdef Planned planned
    cdef Leveler leveler
    cdef Temporaries temporaries  # None unless tiled
    cdef list dead

    cdef inline int add_accesses(self, const Command* command) except -1:
        cdef Access accesses[MOST_REGIONS]
        cdef int count = list_accesses(command, accesses)
        if self.temporaries is not None and self.temporaries.slot_count:
            count = self.temporaries.house_in_block(accesses, count, self.dead)
        return self.leveler.add_accesses(accesses, count)

    cdef inline int add_step(self, Step step, bint can_fail) except -1:
        self.planned.plan.steps[self.planned.step_count] = step
        self.planned.step_count += 1
        if self.dead:
            self.temporaries.release(self.dead)
        return self.leveler.end_step(can_fail)

    cdef int add_command(self, const Command* command) except -1:
        if command.kind == BARRIER:
            self.leveler.at_barrier = True
        elif command.kind >= STRIDED or command.kind <= FILL and command.length:
            self.add_accesses(command)
            self.add_step(Step(command - self.commands, 1, cost_of(command), 0, NULL),
                          command.kind >= BLOCKS)
        return 0

    cdef int64_t add_neighbours(self, int64_t first) except -1:
        """Add a command, with those after it that extend it, and return the index after them."""
        cdef Command whole = self.commands[first]
        cdef int64_t end = first + 1
        # A temporary counts the commands that use it, so then each stays itself.
        if whole.kind <= FILL and whole.length and not self.temporaries.slot_count:
            while end < self.count and continues(&whole, whole.length, self.commands + end):
                whole.length += self.commands[end].length
                end += 1
        if end == first + 1:
            self.add_command(self.commands + first)
        else:
            self.add_accesses(&whole)
            self.add_step(Step(first, end - first, cost_of(&whole), whole.length, NULL), False)
        return end

    cdef int add_chain(self, Chainer chainer, int64_t end) except -1:
        cdef int64_t index, cost = 0
        cdef const Command* link
        cdef bint bounded = True
        for index in range(chainer.hoisted_count):
            self.add_command(chainer.hoisted[index])
        cdef Chain* chain = chainer.build()
        try:
            for index in range(chain.link_count):
                link = chain.links[index].command
                self.add_accesses(link)
                cost += cost_of(link)
                if link.kind == APPLY:
                    bounded &= application_of(<Operation*>link.detail).routine.bounded
        except BaseException:
            free(chain)
            raise
        chain.bounded = bounded and cost // ((chain.items - 1) // chain.tile + 1) <= CHUNK_COST
        return self.add_step(Step(chainer.first, end - chainer.first, min(cost, DEAREST), 0, chain),
                             True)

    cdef int add_all_tiled(self) except -1:
        cdef Chainer chainer = None
        cdef int64_t index, end
        for index in range(self.count):
            if self.commands[index].kind == APPLY:
                chainer = new_chainer(self.commands, self.count, self.temporaries)
                break
        index = 0
        while index < self.count:
            end = index if chainer is None else chainer.gather(index)
            if end > index:
                self.add_chain(chainer, end)
                index = end
            else:
                index = self.add_neighbours(index)
        return 0


cdef inline bint has_kernel(const Step* step, const Command* commands) noexcept:
    return step.chain != NULL or not is_transfer(commands + step.first)


cdef int64_t merge_serial_levels(Planned planned, const Command* commands, int64_t* levels,
                                 int64_t level_count) except -1:
    """Describe the levels, join neighbours that one thread will run anyway, and count the rest."""
    cdef Level* found = <Level*>resized(NULL, level_count * sizeof(Level))
    cdef Level* level
    cdef const Step* step
    cdef int64_t index, kept = 0
    planned.plan.levels = found
    memset(found, 0, level_count * sizeof(Level))
    for index in range(planned.step_count):
        step, level = planned.plan.steps + index, found + levels[index]
        level.serial = level.cost == 0  # so far it has one step
        level.has_kernels |= has_kernel(step, commands)
        level.cost += step.cost
        level.largest = max(level.largest, step.cost)
    cdef int64_t* renumbered = <int64_t*>resized(NULL, level_count * sizeof(int64_t))
    for index in range(level_count):
        level = found + index
        level.serial |= not level.has_kernels and level.cost // 2 < share_cost()
        if not (kept and level.serial and found[kept - 1].serial):
            found[kept] = level[0]
            kept += 1
        renumbered[index] = kept - 1
    for index in range(planned.step_count):
        levels[index] = renumbered[levels[index]]
    free(renumbered)
    planned.plan.levels = <Level*>resized(found, kept * sizeof(Level))
    return kept


cdef int sort_by_level(Planned planned, const int64_t* levels, int64_t level_count) except -1:
    """Reorder the steps by level, keeping their order within each."""
    cdef Plan* plan = &planned.plan
    cdef int64_t index
    cdef bint in_order = True
    cdef int64_t* starts = <int64_t*>resized(NULL, (level_count + 2) * sizeof(int64_t))
    plan.level_starts = starts
    plan.level_count = level_count
    memset(starts, 0, (level_count + 2) * sizeof(int64_t))
    for index in range(planned.step_count):
        starts[levels[index] + 2] += 1
        in_order &= index == 0 or levels[index - 1] <= levels[index]
    for index in range(level_count):
        starts[index + 2] += starts[index + 1]
    cdef Step* steps = plan.steps if in_order else <Step*>resized(
        NULL, planned.step_count * sizeof(Step))
    for index in range(planned.step_count):
        steps[starts[levels[index] + 1]] = plan.steps[index]
        starts[levels[index] + 1] += 1
    if not in_order:
        free(plan.steps)
        plan.steps = steps
    return 0


cdef int batch_steps(Planned planned, const Command* commands) except -1:
    """Join steps of consecutive commands, so that they run in the processor's tight loop."""
    cdef Plan* plan = &planned.plan
    cdef int64_t level, index, first = 0, kept = 0
    cdef int64_t dearest = min(share_cost(), <int64_t>CHUNK_COST) // BATCHES_PER_SHARE
    cdef Step* last
    cdef const Step* step
    for level in range(plan.level_count):
        last = NULL
        for index in range(first, plan.level_starts[level + 1]):
            step = plan.steps + index
            if (last != NULL and step.first == last.first + last.count
                    and not (step.chain or last.chain or step.merged or last.merged)
                    and (plan.levels[level].serial or last.cost + step.cost <= dearest
                         and not has_kernel(last, commands) and not has_kernel(step, commands))):
                last.count += step.count
                last.cost += step.cost
            else:
                last = plan.steps + kept
                last[0] = step[0]
                kept += 1
        first = plan.level_starts[level + 1]
        plan.level_starts[level + 1] = kept
    planned.step_count = kept
    plan.steps = <Step*>resized(plan.steps, kept * sizeof(Step))
    return 0


cdef Planned make_plan(const Command* commands, int64_t count, list slots, bint tiled):
    cdef Planner planner = Planner.__new__(Planner)
    cdef Planned planned = Planned.__new__(Planned)
    cdef Leveler leveler = new_leveler(count)
    cdef int64_t index
    planned.plan.steps = <Step*>resized(NULL, count * sizeof(Step))
    planner.commands, planner.count = commands, count
    planner.planned, planner.leveler, planner.dead = planned, leveler, []
    if not tiled:
        for index in range(count):
            planner.add_command(commands + index)
        leveler.finish()
        sort_by_level(planned, leveler.levels, leveler.level_count)
        return planned

    planner.temporaries = find_temporaries(commands, count, slots)
    planner.add_all_tiled()
    leveler.finish()
    sort_by_level(planned, leveler.levels,
                  merge_serial_levels(planned, commands, leveler.levels, leveler.level_count))
    batch_steps(planned, commands)
    planned.plan.homes = <Home*>resized(NULL, planner.temporaries.slot_count * sizeof(Home))
    planned.plan.home_count = planner.temporaries.list_homes(planned.plan.homes)
    planned.plan.block_size = planner.temporaries.block.top
    return planned
