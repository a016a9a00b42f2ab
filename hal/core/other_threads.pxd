from hal.core.outlook cimport Outlook


# What the other threads will do if this one does nothing more.
cdef enum Prospect:
    STAY_IDLE
    # One is in an immediate call that waits for gated work, so it may be the one to open the gate.
    WAIT_FOR_GATES
    MAY_RUN

# Returns None if another thread is running Python code, or is about to. Otherwise each is blocked
# in hal or has nothing to do, and two results are equal only if none has run between them.
cdef tuple snapshot_if_idle()
# `outlook` must be of the work that runs without new signals, and be taken after `snapshot`.
cdef Prospect foresee(tuple snapshot, Outlook outlook) except *
