from libc.stdint cimport int64_t

from hal.core.backend cimport Backend, Execute
from hal.core.draft cimport Draft
from hal.core.run cimport Run


# Runs a command now, after queued work that conflicts with it. It runs on the device of its Buffers
# if it has any, else on the host. A fault is raised as itself.
cdef int run_now(Draft* draft) except -1
# Tells the Revocables that a command writes that it is about to.
cdef int begin_writes(Draft* draft) except -1
# Executes an opened run on this thread, answering Ctrl-C. The GIL is kept only if `cost` is brief;
# an unknown cost is INT64_MAX. Leaves a fault in the run.
cdef int execute_here(Backend device, Run* run, int64_t cost) except -1
# The same with another function in place of the device's, for work that is no command.
cdef int execute_with(Backend device, Execute execute, void* state, Run* run,
                      int64_t cost) except -1
cdef int require_no_slots(const Draft* draft) except -1
