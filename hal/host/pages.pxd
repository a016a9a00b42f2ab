from libc.stdint cimport int64_t


cdef int64_t page_bytes() noexcept nogil
# New, private, zeroed pages, or NULL. munmap gives them back. `alignment` is a power of two.
cdef char* map_pages(int64_t size, int64_t alignment) noexcept nogil
# Both judge by a few pages, and page nothing in.
cdef bint is_mostly_resident(const char* data, int64_t size) noexcept nogil
cdef bint is_mostly_nonzero(const char* data, int64_t size) noexcept nogil
cdef void trim_heap() noexcept nogil  # has malloc give its free pages back
# What RLIMIT_AS and RLIMIT_DATA still allow: INT64_MAX if neither is set.
cdef int64_t free_address_space() noexcept nogil
