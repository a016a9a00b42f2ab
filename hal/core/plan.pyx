"""What the planner makes of a recording: levels of steps."""
from libc.stdlib cimport free


cdef class Planned:
    def __dealloc__(self):
        cdef int64_t index
        for index in range(self.step_count):
            free(self.plan.steps[index].chain)
        free(self.plan.steps)
        free(self.plan.level_starts)
        free(self.plan.levels)
        free(self.plan.homes)
