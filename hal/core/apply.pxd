cimport numpy as cnp
from libc.stdint cimport int64_t

from hal.core.draft cimport Draft


# Returns a new ndarray or a temporary, in C order.
ctypedef object (*MakeOutput)(object maker, int ndim, const int64_t* shape, cnp.dtype dtype)

# Returns the output, or a tuple of them. It calls `make_output` only after every check has passed.
cdef object draft_apply(Draft* draft, object function, tuple inputs, object out,
                        MakeOutput make_output, object maker)
