"""The host as a device."""
cimport cython
from libc.stdint cimport int64_t

from hal.core cimport backend
from hal.core.backend cimport Backend
from hal.core.checks cimport to_size
from hal.core.run cimport Pass, Run
from hal.host.planned cimport execute_planned
from hal.host.processor cimport execute_in_order
from hal.runtime.context cimport is_interrupted
from hal.runtime.pool cimport MOST_THREADS, pool_resize, pool_width

import os
import warnings

from hal.core.errors import InvalidArgumentError, OutOfRangeError
from hal.core.pickling import register_home
from hal.host.allocator import HostAllocator
from hal.runtime.cgroups import parse_count
from hal.runtime.cpus import usable_cpus


cdef extern from *:
    """
    /* threadpoolctl tells libraries apart by a symbol. */
    __attribute__((visibility("default"))) const int hal_has_thread_pool = 1;
    """


cdef void execute(void* state, Run* run) noexcept nogil:
    cdef const Pass* current = run.passes
    cdef int64_t done
    for done in range(run.total):
        if done and is_interrupted(&run.context):
            return
        if (execute_in_order(run, current, 0, current.count) if current.plan == NULL
                else execute_planned(run, current)):
            return
        current += 1
        if current == run.passes + run.pass_count:
            current = run.passes


cdef class HostDevice(Device):
    """The CPU's cores.

    It shares the process's thread pool, or with `workers` has that many threads of its own.
    """

    def __init__(self, workers=None):
        if workers is None:
            self.start_as_host()
        else:
            self.start(execute, NULL, to_thread_count(workers, "workers"))
        self.name = "host"
        self.is_host = True
        self.allocator = HostAllocator(self)

    @property
    def workers(self):
        """The most threads that work on one command."""
        return 0 if self.pool == NULL else pool_width(self.pool)


cdef int to_thread_count(object value, const char* name) except -1:
    cdef int64_t count = to_size(value, name)
    if count == 0:
        raise InvalidArgumentError(f"{name.decode()} is 0, but must be at least 1")
    if count > MOST_THREADS:
        raise OutOfRangeError(f"{name.decode()} is {count}, but the limit is {MOST_THREADS}")
    return count


cdef int initial_thread_count() except -1:
    setting = os.environ.get("HAL_NUM_THREADS", "").strip()
    count = parse_count(setting)
    if count and count <= MOST_THREADS:
        return count
    if setting:
        warnings.warn(f"HAL_NUM_THREADS is {setting!r}, but must be from 1 to {MOST_THREADS}: "
                      "it is ignored", RuntimeWarning)
    # joblib, Dask and torchrun set this to each worker's share of the cores. It may list a count
    # for each level of nesting. As in OpenBLAS, it cannot raise the count.
    share = parse_count(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])
    return min(usable_cpus(), share or MOST_THREADS, MOST_THREADS)


def get_num_threads():
    """Return the most threads that work on one command in the process's pool."""
    return pool_width(backend.host.pool)


def set_num_threads(count):
    """Set the most threads that work on one command in the process's pool."""
    pool_resize(backend.host.pool, to_thread_count(count, "count"))


cpdef HostDevice default_device():
    global default
    with cython.critical_section(backend.host):
        if default is None or default.closed:
            default = HostDevice()
        return default


cdef HostDevice default = None

backend.host = Backend.__new__(Backend)
backend.host.start(execute, NULL, initial_thread_count())
backend.host.is_host = True
register_home(default_device)
