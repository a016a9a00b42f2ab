from hal.core.draft cimport Draft


cdef int check_stage(object stage, const char* name) except -1
cdef int draft_barrier(Draft* draft, object source_stage, object target_stage,
                       object memory_barriers, object buffer_barriers) except -1
