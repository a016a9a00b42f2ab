cimport numpy as cnp

from hal.core.draft cimport Draft


# Returns an ndarray on `value`, an array or tensor, for a command that converts it at once where it
# would otherwise read it when it runs. Queued writes to it have ended, and a recording of the
# command refuses to run if the value has changed or would change.
cdef cnp.ndarray capture_array(Draft* draft, object value, const char* name)
