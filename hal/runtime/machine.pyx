"""What the transfer loops know of this CPU: its caches and its vector instructions."""
import os

from libc.stdint cimport int64_t

from hal.native.vector cimport VectorPath
from hal.runtime.context cimport Context
from hal.runtime.pool cimport threads_of


cdef extern from "vector_paths.h":
    int list_vector_paths "hal_list_vector_paths"(VectorPath* paths)

cdef VectorPath paths[3]
cdef int path_count = list_vector_paths(paths)
path = &paths[path_count - 1]

cdef dict sizes = {}  # by level
cdef int64_t own_cache, last_cache
cdef int last_cache_sharers = 1


cdef str read_attribute(str folder, str name):
    with open(f"{folder}/{name}", "rb", buffering=0) as file:
        return file.read().decode().strip()


cdef int read_caches() except -1:
    """Ask the kernel: sysconf adds up a package's last-level caches on some CPUs."""
    global last_cache_sharers
    caches = f"/sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}/cache"
    try:
        for index in range(8):
            folder = f"{caches}/index{index}"
            if read_attribute(folder, "type") != "Instruction":
                size = int(read_attribute(folder, "size").removesuffix("K")) << 10
                sizes[int(read_attribute(folder, "level"))] = size
                sharers = int(read_attribute(folder, "shared_cpu_map").replace(",", ""), 16)
                last_cache_sharers = max(sharers.bit_count(), 1)
    except OSError:  # the end of the list, or a machine that does not tell
        pass
    return 0


def cache_sizes():
    """Return the bytes in one data cache of each level, as far as the system reports them."""
    return dict(sizes)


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


read_caches()
assume_cache_sizes(sizes.get(2) or 1 << 20, max(sizes.values(), default=0) or 32 << 20)
