from hal.core.run cimport Pass, Run


cdef int execute_planned(Run* run, const Pass* current) noexcept nogil
