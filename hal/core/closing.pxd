# Finishes the work of these ledgers that can run, and cancels the work that never can.
cdef int drain(list closed_ledgers, const char* why) except -1
cdef int require_outside_calls_of(list closed_ledgers) except -1
