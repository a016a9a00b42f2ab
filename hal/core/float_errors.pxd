cimport cython

from hal.core.loop cimport Loop
from hal.native.fenv cimport FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW


cdef extern from "<fenv.h>":
    const int ANY_FLAG "(FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)"


# What one np.errstate asks of one loop. Called with flags of fenv.h, it reports them.
@cython.final
cdef class Policy:
    cdef object errstate  # NumPy's own record of it, compared by identity
    cdef bytes name
    cdef dict settings
    cdef int watched  # flags that are not ignored
    cdef int fatal  # those that raise


cdef Policy current_policy(Loop loop)


cdef inline const char* describe_flags(int flags) noexcept nogil:
    """NumPy's words for the first of `flags`, in the order in which it reports them."""
    if flags & FE_DIVBYZERO:
        return "divide by zero"
    if flags & FE_OVERFLOW:
        return "overflow"
    if flags & FE_UNDERFLOW:
        return "underflow"
    return "invalid value"
