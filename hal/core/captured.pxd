from hal.core.draft cimport Draft


# For a command that takes the value of an array or of other memory at once, and does not read it
# when it runs. Queued writes to it end first, and work that would write it and also use the old
# value is refused. If it `must_stay`, so is a run after it has changed.
cdef int capture_value(Draft* draft, object value, const char* name, bint must_stay) except -1
# Waits for queued writes to an array, or to those in nested lists, that an immediate call is about
# to turn into numbers.
cdef int wait_for_literal(object value) except -1
