cdef extern from "<fenv.h>" nogil:
    enum:
        FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID
    int fetestexcept(int flags)
    int feclearexcept(int flags)
    int feraiseexcept(int flags)
