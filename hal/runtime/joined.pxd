from libc.stdint cimport int64_t

from hal.runtime.casts cimport Number
from hal.runtime.context cimport Context


cdef struct Piece:
    const char* src
    int64_t end  # along the joined axis; it starts where the piece before it ends
    # If not NOT_A_NUMBER, its items are these and are cast. Only where all is aligned, in C order.
    Number number
    int itemsize


# Copies pieces into neighbouring ranges of one axis. None shares a byte with `dst`, which is not
# empty.
cdef struct Join:
    char* dst
    int64_t itemsize
    Number number  # what pieces are cast to
    int ndim
    int axis
    const int64_t* shape
    const int64_t* dst_strides
    const int64_t* src_strides  # `ndim` for each piece; NULL if they and `dst` are in C order
    const Piece* pieces
    int64_t count

# Runs on the pool. Not 0 if interrupted.
cdef int copy_joined(Context* context, const Join* join) noexcept nogil
