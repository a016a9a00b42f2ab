from libc.stdint cimport int64_t

from hal.runtime.pool cimport Context


# Copies the items of one shape between two layouts that share no byte, on the pool. Strides are
# in bytes; NULL strides mean C order. Not 0 if interrupted.
cdef int copy_strided(Context* context, char* dst, const int64_t* dst_strides, const char* src,
                      const int64_t* src_strides, int ndim, const int64_t* shape,
                      int64_t itemsize) noexcept nogil
