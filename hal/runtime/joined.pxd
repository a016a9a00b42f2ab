from libc.stdint cimport int64_t

from hal.native.sync cimport Atomic
from hal.runtime.context cimport Context
from hal.runtime.converted cimport Format


cdef struct Piece:
    const char* src
    int64_t end  # along the joined axis; it starts where the piece before it ends
    const Format* format  # NULL if its items are the destination's


# Copies pieces into neighbouring ranges of one axis. None shares a byte with `dst`, which is not
# empty.
cdef struct Join:
    char* dst
    Format format
    int ndim
    int axis
    const int64_t* shape
    const int64_t* dst_strides
    # `ndim` for each piece. NULL if they and `dst` are in C order, and all that is converted is
    # aligned and in this machine's byte order.
    const int64_t* src_strides
    const Piece* pieces
    int64_t count
    int64_t widest  # the largest item on either side of a conversion; 0 if there is none
    int watched  # flags of fenv.h ...
    Atomic raised  # ... and those of them that a cast raised

# Runs on the pool. Not 0 if interrupted.
cdef int copy_joined(Context* context, Join* join) noexcept nogil
