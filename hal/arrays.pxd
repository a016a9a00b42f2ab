cimport numpy as cnp
from libc.stdint cimport int64_t


# Returns a C-ordered ndarray on pooled memory that may hold old bytes. The caller has checked that
# `dtype` holds no pointers, that no extent is negative and that ndim <= MOST_DIMENSIONS.
cdef cnp.ndarray new_array(int ndim, const int64_t* shape, cnp.dtype dtype, bint shared)
