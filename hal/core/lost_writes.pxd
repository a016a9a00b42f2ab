from libc.stdint cimport int64_t

from hal.core.command cimport Access


# Takes note of the failed nodes that the graph has listed. Call it before one drops its payload.
cdef int note_lost_writes() except -1
# Raises, and so collects, a failure that has kept queued work from writing bytes that these read.
cdef int raise_lost_write(const Access* accesses, int64_t count, bint writes_read) except -1
