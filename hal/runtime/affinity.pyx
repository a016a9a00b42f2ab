"""Which CPUs hal's threads run on.

Linux has an affinity for each thread, which new threads inherit, and none for a process. hal takes
the main thread's for the process's, as `taskset -p` does. But under OMP_PROC_BIND an OpenMP runtime
binds the main thread to the first of its places, and then the process's CPUs are those of all the
places. The runtime made them from the affinity that it found, so they respect `taskset` too.
"""
from libc.stdint cimport uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport free, getenv, malloc
from libc.string cimport memcmp, memset, strncmp, strrchr
from posix.dlfcn cimport RTLD_LAZY, dlclose, dlopen, dlsym
from posix.unistd cimport getpid, sysconf

from hal.native.sync cimport pthread_atfork
from hal.runtime.lock cimport Lock, lock, unlock


ctypedef void* (*ThreadMain)(void*) noexcept nogil

cdef extern from "sync.h" nogil:
    ctypedef struct cpu_set_t
    ctypedef struct pthread_t
    ctypedef struct pthread_attr_t
    enum: _SC_NPROCESSORS_ONLN
    int sched_getaffinity(int thread_number, size_t size, cpu_set_t* cpus)
    int sched_setaffinity(int thread_number, size_t size, const cpu_set_t* cpus)
    int count_cpus "CPU_COUNT_S"(size_t size, const cpu_set_t* cpus)
    int pthread_create(pthread_t*, const pthread_attr_t*, ThreadMain, void*)
    int (*hal_create_thread)(pthread_t*, const pthread_attr_t*, ThreadMain, void*) noexcept nogil

cdef extern from "<dlfcn.h>":
    enum: RTLD_NOLOAD

cdef extern from "<link.h>" nogil:
    struct dl_phdr_info:
        const char* dlpi_name
    int dl_iterate_phdr(int (*visit)(dl_phdr_info*, size_t, void*) noexcept nogil, void* argument)

cdef enum:
    MAX_CPUS = 8192  # the most that Linux can be built for; a plain cpu_set_t holds 1,024


cdef struct CpuSet:
    uint64_t words[MAX_CPUS >> 6]


# Finds one of the OpenMP runtimes that are loaded: wheels each bring their own.
cdef struct Search:
    int skipped  # how many to pass over first
    char path[4096]

# Guards the two sets, and keeps `fork` from copying the loader's locks while they are held here.
cdef Lock placement_lock
cdef CpuSet main_cpus  # as last seen
cdef CpuSet process_cpus  # what followed from that


cdef inline void add_cpu(CpuSet* cpus, int cpu) noexcept nogil:
    if 0 <= cpu < MAX_CPUS:
        cpus.words[cpu // 64] |= <uint64_t>1 << cpu % 64


cdef inline bint read_affinity(int thread_number, CpuSet* cpus) noexcept nogil:
    return sched_getaffinity(thread_number, sizeof(CpuSet), <cpu_set_t*>cpus) == 0


cdef void set_own_affinity(const CpuSet* cpus) noexcept nogil:
    """A thread that has never set its affinity follows its cpuset as that grows, so ask first."""
    cdef CpuSet current
    if read_affinity(0, &current) and memcmp(&current, cpus, sizeof(CpuSet)) != 0:
        sched_setaffinity(0, sizeof(CpuSet), <cpu_set_t*>cpus)


cdef int match_runtime(dl_phdr_info* library, size_t size, void* argument) noexcept nogil:
    cdef Search* search = <Search*>argument
    cdef const char* name = strrchr(library.dlpi_name, ord("/"))
    if name == NULL or (strncmp(name, "/libgomp", 8) and strncmp(name, "/libiomp", 8)
                        and strncmp(name, "/libomp", 7)):
        return 0
    snprintf(search.path, sizeof(search.path), "%s", library.dlpi_name)
    search.skipped -= 1
    return search.skipped < 0


cdef bint may_ask(void* runtime) noexcept nogil:
    """A question starts up LLVM's or Intel's runtime, so they get one only if told to bind."""
    return (dlsym(runtime, "__kmpc_fork_call") == NULL or getenv("OMP_PROC_BIND") != NULL
            or getenv("OMP_PLACES") != NULL or getenv("KMP_AFFINITY") != NULL
            or getenv("GOMP_CPU_AFFINITY") != NULL)


cdef void add_places(void* runtime, const CpuSet* bound, CpuSet* cpus) noexcept nogil:
    """Add all of a runtime's places to `cpus`, if the first of them is `bound`."""
    count_places = <int (*)() noexcept nogil>dlsym(runtime, "omp_get_num_places")
    size_of_place = <int (*)(int) noexcept nogil>dlsym(runtime, "omp_get_place_num_procs")
    list_place = <void (*)(int, int*) noexcept nogil>dlsym(runtime, "omp_get_place_proc_ids")
    cdef int* members = <int*>malloc(MAX_CPUS * sizeof(int))
    cdef CpuSet found
    cdef int place, k
    memset(&found, 0, sizeof(found))
    if count_places != NULL and size_of_place != NULL and list_place != NULL and members != NULL:
        for place in range(count_places()):
            list_place(place, members)
            for k in range(size_of_place(place)):
                add_cpu(&found, members[k])
            if place == 0 and memcmp(&found, bound, sizeof(found)) != 0:
                break
        else:
            for k in range(MAX_CPUS // 64):
                cpus.words[k] |= found.words[k]
    free(members)


cdef void find_process_cpus(const CpuSet* main, CpuSet* cpus) noexcept nogil:
    cdef Search search
    cdef CpuSet own
    cdef void* runtime
    cdef int asked = 0
    cpus[0] = main[0]
    if count_cpus(sizeof(CpuSet), <cpu_set_t*>main) == sysconf(_SC_NPROCESSORS_ONLN):
        return
    while True:
        search.skipped = asked
        if not dl_iterate_phdr(match_runtime, &search):
            return
        asked += 1
        runtime = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD)
        if runtime == NULL:
            continue
        if may_ask(runtime) and read_affinity(0, &own):
            add_places(runtime, main, cpus)
            set_own_affinity(&own)  # LLVM's runtime binds whoever asks
        dlclose(runtime)


cdef int create_on_process_cpus(pthread_t* thread, const pthread_attr_t* attributes,
                                ThreadMain main, void* argument) noexcept nogil:
    """The caller takes on the affinity for the thread to inherit: musl has no attribute for it."""
    global main_cpus
    cdef CpuSet own, cpus
    if not (read_affinity(0, &own) and read_affinity(getpid(), &cpus)):
        return pthread_create(thread, attributes, main, argument)
    lock(&placement_lock)
    if memcmp(&cpus, &main_cpus, sizeof(cpus)) != 0:
        main_cpus = cpus
        find_process_cpus(&main_cpus, &process_cpus)
    cpus = process_cpus
    unlock(&placement_lock)
    set_own_affinity(&cpus)
    cdef int error = pthread_create(thread, attributes, main, argument)
    set_own_affinity(&own)
    return error


def without_openmp_binding(cpus):
    """Return the process's CPUs, given the main thread's."""
    cdef CpuSet main, found
    cdef int cpu
    memset(&main, 0, sizeof(main))
    for cpu in cpus:
        add_cpu(&main, cpu)
    with nogil:
        find_process_cpus(&main, &found)
    return {cpu for cpu in range(MAX_CPUS) if found.words[cpu // 64] >> cpu % 64 & 1}


cdef void hold_placement() noexcept nogil:
    lock(&placement_lock)


cdef void release_placement() noexcept nogil:
    unlock(&placement_lock)


pthread_atfork(hold_placement, release_placement, release_placement)
hal_create_thread = create_on_process_cpus
