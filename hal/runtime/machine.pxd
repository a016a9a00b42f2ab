from libc.stdint cimport int64_t

from hal.native.vector cimport VectorPath
from hal.runtime.context cimport Context


# Where the bytes of a whole command fit, which decides how they are best stored.
cdef enum Reach:
    NEAR      # in the cores' own caches
    FAR       # in the last-level cache
    STREAMED  # in neither; only on a path that has streaming stores

cdef const VectorPath* path  # changed only by tests, while nothing runs

cdef int64_t cached_bytes(const Context* context) noexcept nogil  # in the pool's last-level caches
cdef Reach reach_of(const Context* context, int64_t touched_bytes) noexcept nogil
