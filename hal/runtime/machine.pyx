"""What the transfer loops know of this CPU: its caches and its vector instructions."""
from libc.stdint cimport int64_t

from hal.native.vector cimport VectorPath
from hal.runtime.context cimport Context
from hal.runtime.pool cimport threads_of

from hal.runtime.cpus import data_caches


cdef extern from "vector_paths.h":
    int list_vector_paths "hal_list_vector_paths"(VectorPath* paths)

cdef VectorPath paths[3]
cdef int path_count = list_vector_paths(paths)
path = &paths[path_count - 1]

cdef dict caches = data_caches()  # by level
cdef int64_t own_cache, last_cache
cdef int last_cache_sharers = caches[max(caches)][1] if caches else 1


def cache_sizes():
    """Return the bytes in one data cache of each level, as far as the system reports them."""
    return {level: size for level, (size, _) in caches.items()}


def assume_cache_sizes(int64_t own, int64_t last):
    """Set the sizes of a core's own cache and of the last level, and return the old ones.

    Tests lower them, so that small cases take the paths of large ones.
    """
    global own_cache, last_cache
    before = own_cache, last_cache
    own_cache, last_cache = own, last
    return before


def vector_paths():
    """Return the names of the vector paths that this CPU can run, the fastest last."""
    return [paths[index].name.decode() for index in range(path_count)]


def vector_path():
    """Return the name of the vector path in use."""
    return path.name.decode()


def set_vector_path(str name):
    """Switch to one of vector_paths() while nothing runs, and return the old one's name."""
    global path
    names = vector_paths()
    if name not in names:
        raise ValueError(f"name is {name!r}, and this CPU's vector paths are {names}")
    before = vector_path()
    path = &paths[<int>names.index(name)]
    return before


cdef int64_t cached_bytes(const Context* context) noexcept nogil:
    return last_cache * ((threads_of(context) + last_cache_sharers - 1) // last_cache_sharers)


cdef Reach reach_of(const Context* context, int64_t touched_bytes) noexcept nogil:
    if touched_bytes <= own_cache or touched_bytes <= own_cache * threads_of(context):
        return NEAR
    cdef int64_t cached = cached_bytes(context)
    # Work that overflows the cache by a little still hits it often enough to beat streaming.
    if touched_bytes <= cached + cached // 2 or path.stream_lines == NULL:
        return FAR
    return STREAMED


assume_cache_sizes(cache_sizes().get(2, 1 << 20), max(cache_sizes().values(), default=32 << 20))
