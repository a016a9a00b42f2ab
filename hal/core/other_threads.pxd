from hal.core.outlook cimport Outlook


# Returns None if another thread is running Python code, or is about to. Otherwise each is blocked
# in hal or has nothing to do, and two results are equal only if none has run between them.
cdef tuple snapshot_if_idle()
# Whether no other thread will run again until this one does more. `outlook` must be of the work
# that runs without new signals, and be taken after `snapshot`.
cdef bint will_stay_idle(tuple snapshot, Outlook outlook) except -1
