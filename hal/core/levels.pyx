"""Dependency levels from byte ranges.

Steps are taken a window at a time, and each window follows the one before it. That bounds both the
memory and the time for each step, at the price of one needless level for every few thousand steps.
"""
cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, realloc

from hal.core.errors import ResourceExhaustedError

from hal.core.command cimport Access

cnp.import_array()

cdef enum:
    WINDOW = 8192  # the most steps in a window, and the accesses at which one closes
    GROUP_SHIFT = 6
    GROUP = 1 << GROUP_SHIFT


# A number for each cell, with the maximum over a range and raising over a range. Whole groups of
# cells are handled at once, so that a long range costs little more than a short one.
cdef struct Skyline:
    int32_t* cells
    int32_t* floors  # of each group: every cell is at least this high
    int32_t* peaks  # of each group: its highest cell


cdef inline int32_t highest(const Skyline* line, int cell, int end) noexcept nogil:
    cdef int32_t height = 0
    while cell < end:
        if cell & (GROUP - 1) == 0 and end - cell >= GROUP:
            height = max(height, line.peaks[cell >> GROUP_SHIFT])
            cell += GROUP
        else:
            height = max(height, line.cells[cell], line.floors[cell >> GROUP_SHIFT])
            cell += 1
    return height


cdef inline void lift(Skyline* line, int cell, int end, int32_t height) noexcept nogil:
    cdef int group
    while cell < end:
        group = cell >> GROUP_SHIFT
        line.peaks[group] = max(line.peaks[group], height)
        if cell & (GROUP - 1) == 0 and end - cell >= GROUP:
            line.floors[group] = max(line.floors[group], height)
            cell += GROUP
        else:
            line.cells[cell] = max(line.cells[cell], height)
            cell += 1


cdef void* resized(void* memory, int64_t size) except NULL:
    memory = realloc(memory, max(size, 1))
    if memory == NULL:
        raise ResourceExhaustedError(f"no memory for {size} bytes of a command buffer's plan")
    return memory


cdef int rank(cnp.ndarray values, int32_t* ranks) except -1:
    """Number the distinct values from 0 in rising order."""
    cdef cnp.ndarray sorter = cnp.PyArray_ArgSort(values, 0, cnp.NPY_QUICKSORT)
    cdef const cnp.npy_intp* order = <cnp.npy_intp*>cnp.PyArray_DATA(sorter)
    cdef const uint64_t* numbers = <uint64_t*>cnp.PyArray_DATA(values)
    cdef int index, current = 0
    for index in range(cnp.PyArray_DIM(values, 0)):
        current += index > 0 and numbers[order[index]] != numbers[order[index - 1]]
        ranks[order[index]] = current
    return 0


@cython.final
cdef class Leveler:
    def __dealloc__(self):
        free(self.levels)
        free(self.pending)
        free(self.writes)

    cdef int add_accesses(self, const Access* accesses, int count) except -1:
        cdef cnp.npy_intp size
        cdef cnp.ndarray larger
        cdef uint64_t* bounds
        cdef int index
        if self.access_count + count > self.access_capacity:
            size = 4 * (self.access_count + count) + 256
            larger = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT64, 0)
            if self.access_count:
                larger[:2 * self.access_count] = self.bounds[:2 * self.access_count]
            self.writes = <uint8_t*>resized(self.writes, size // 2)
            self.bounds = larger
            self.access_capacity = size // 2
        for index in range(count):
            bounds = <uint64_t*>cnp.PyArray_DATA(self.bounds) + 2 * self.access_count
            bounds[0] = accesses[index].start
            bounds[1] = accesses[index].end
            self.writes[self.access_count] = accesses[index].writes
            self.access_count += 1
        return 0

    cdef int end_step(self, bint can_fail) except -1:
        self.pending[self.pending_count] = Pending(self.access_count, can_fail, self.at_barrier)
        self.pending_count += 1
        self.at_barrier = False
        if self.pending_count == WINDOW or self.access_count >= WINDOW:
            self.finish()
        return 0

    cdef int finish(self) except -1:
        cdef int cells = 2 * self.access_count
        cdef int groups = cells // GROUP + 1
        cdef cnp.npy_intp size = 3 * cells + 4 * groups
        cdef cnp.ndarray space = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT32, 0)
        cdef int32_t* ranks = <int32_t*>cnp.PyArray_DATA(space)
        cdef int32_t* tops = ranks + 3 * cells
        # A height is the first level after the steps that wrote, or touched, a cell.
        cdef Skyline written = Skyline(ranks + cells, tops, tops + groups)
        cdef Skyline touched = Skyline(ranks + 2 * cells, tops + 2 * groups, tops + 3 * groups)
        cdef int32_t level, top = 0, fallible_top = 0, floor = 0, fallible_floor = 0
        cdef int step, access, first = 0
        cdef const Pending* pending
        if cells:
            rank(self.bounds[:cells], ranks)
        for step in range(self.pending_count):
            pending = self.pending + step
            if pending.follows_barrier:
                floor, fallible_floor = fallible_top, top
            level = fallible_floor if pending.can_fail else floor
            for access in range(first, pending.access_end):
                level = max(level, highest(&touched if self.writes[access] else &written,
                                           ranks[2 * access], ranks[2 * access + 1]))
            for access in range(first, pending.access_end):
                lift(&touched, ranks[2 * access], ranks[2 * access + 1], level + 1)
                if self.writes[access]:
                    lift(&written, ranks[2 * access], ranks[2 * access + 1], level + 1)
            self.levels[self.settled + step] = self.level_count + level
            top = max(top, level + 1)
            if pending.can_fail:
                fallible_top = max(fallible_top, level + 1)
            first = pending.access_end
        self.level_count += top
        self.settled += self.pending_count
        self.pending_count = self.access_count = 0
        return 0


cdef Leveler new_leveler(int64_t most_steps):
    cdef Leveler leveler = Leveler.__new__(Leveler)
    leveler.levels = <int64_t*>resized(NULL, most_steps * sizeof(int64_t))
    leveler.pending = <Pending*>resized(NULL, min(most_steps, WINDOW) * sizeof(Pending))
    return leveler
