cdef extern from "<fenv.h>" nogil:
    enum:
        FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID
    const int ANY_FLAG "(FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)"
    int fetestexcept(int flags)
    int feclearexcept(int flags)
    int feraiseexcept(int flags)


cdef inline int take_flags(int wanted) noexcept nogil:
    """Return which of some flags are raised, and clear them. Clearing is the slow half."""
    cdef int flags = fetestexcept(wanted)
    if flags:
        feclearexcept(flags)
    return flags
