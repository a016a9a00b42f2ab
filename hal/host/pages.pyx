"""Takes pages from the system, and asks it about them."""
from libc.stdint cimport INT64_MAX, int64_t, uintptr_t
from libc.stdio cimport sscanf
from libc.string cimport memcmp
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open as open_file
from posix.mman cimport (
    MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mincore,
    mmap, munmap,
)
from posix.resource cimport RLIMIT_AS, RLIMIT_DATA, getrlimit, rlimit
from posix.unistd cimport close, read


cdef extern from "<unistd.h>" nogil:
    int getpagesize()

cdef extern from "pages.h" nogil:
    void hal_trim_heap()

cdef enum:
    SAMPLED_PAGES = 4

cdef int64_t page_size = getpagesize()
cdef int64_t huge_page_size = page_size * (page_size // 8)  # what one page of entries maps


cdef int64_t page_bytes() noexcept nogil:
    return page_size


cdef char* map_pages(int64_t size, int64_t alignment) noexcept nogil:
    cdef bint huge = size >= huge_page_size
    alignment = max(alignment, huge_page_size if huge else page_size)
    cdef int64_t length = (size + page_size - 1) & -page_size
    cdef int64_t slack = alignment - page_size
    cdef char* start = <char*>mmap(NULL, length + slack, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if start == MAP_FAILED:
        return NULL
    cdef int64_t head = -<uintptr_t>start & (alignment - 1)
    if head:
        munmap(start, head)
    if slack > head:
        munmap(start + head + length, slack - head)
    if huge:
        madvise(start + head, length, MADV_HUGEPAGE)
    return start + head


cdef bint is_mostly_used(const char* data, int64_t size, bint must_be_nonzero) noexcept nogil:
    cdef unsigned char state = 0
    cdef int sample, used = 0
    cdef const char* page
    for sample in range(SAMPLED_PAGES):
        page = data + (size // (SAMPLED_PAGES + 1) * (sample + 1) & -page_size)
        if mincore(<void*>page, 1, &state) != 0 or state & 1:
            used += not must_be_nonzero or page[0] != 0 or (
                memcmp(page, page + 1, page_size - 1) != 0)
    return 2 * used >= SAMPLED_PAGES


cdef bint is_mostly_resident(const char* data, int64_t size) noexcept nogil:
    return is_mostly_used(data, size, False)


cdef bint is_mostly_nonzero(const char* data, int64_t size) noexcept nogil:
    return is_mostly_used(data, size, True)


cdef void trim_heap() noexcept nogil:
    hal_trim_heap()


cdef int64_t soft_limit(int resource) noexcept nogil:
    cdef rlimit limits
    if getrlimit(resource, &limits) != 0 or limits.rlim_cur > <unsigned long long>INT64_MAX:
        return INT64_MAX
    return limits.rlim_cur


cdef int64_t free_address_space() noexcept nogil:
    cdef int64_t total_limit = soft_limit(RLIMIT_AS), data_limit = soft_limit(RLIMIT_DATA)
    if total_limit == INT64_MAX and data_limit == INT64_MAX:
        return INT64_MAX
    cdef char text[160]
    cdef long total_pages = 0, data_pages = 0
    cdef int descriptor = open_file("/proc/self/statm", O_RDONLY | O_CLOEXEC)
    if descriptor < 0:
        return 0
    cdef ssize_t length = read(descriptor, text, sizeof(text) - 1)
    close(descriptor)
    text[max(length, 0)] = 0
    if sscanf(text, "%ld %*d %*d %*d %*d %ld", &total_pages, &data_pages) != 2:
        return 0
    return max(min(total_limit - total_pages * page_size, data_limit - data_pages * page_size), 0)
