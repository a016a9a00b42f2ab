# Returns one event or timepoint, or any number of them, as a tuple. None is none.
cdef tuple to_wait_list(object items, const char* name)
