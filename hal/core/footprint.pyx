"""The bytes that a set of commands reads and writes."""
cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort

from hal.core.command cimport IN_SLOT, list_accesses, MOST_REGIONS


cdef int by_start(const void* first, const void* second) noexcept nogil:
    cdef uint64_t left = (<Access*>first).start, right = (<Access*>second).start
    return (left > right) - (left < right)


cdef int writes_first(const void* first, const void* second) noexcept nogil:
    return (<Access*>second).writes - (<Access*>first).writes or by_start(first, second)


@cython.final
cdef class Footprint:
    """Sorted, merged byte ranges."""

    def __dealloc__(self):
        PyMem_RawFree(self.accesses)

    cdef bint conflicts_with(self, const Access* access) noexcept:
        cdef const Access* reads = self.accesses + self.write_count
        return (overlaps(self.accesses, self.write_count, access)
                or access.writes and overlaps(reads, self.count - self.write_count, access))

    cdef bint narrow_to_writes(self, Access* access) noexcept:
        cdef const Access* writes = self.accesses
        if not overlaps(writes, self.write_count, access):
            return False
        cdef int64_t last = first_ending_after(writes, self.write_count, access.end - 1)
        if last == self.write_count or writes[last].start >= access.end:
            last -= 1
        access.start = max(access.start,
                           writes[first_ending_after(writes, self.write_count, access.start)].start)
        access.end = min(access.end, writes[last].end)
        return True


cdef int64_t first_ending_after(const Access* ranges, int64_t count, uint64_t address) noexcept:
    cdef int64_t low = 0, high = count, middle
    while low < high:
        middle = (low + high) // 2
        if ranges[middle].end <= address:
            low = middle + 1
        else:
            high = middle
    return low


cdef bint overlaps(const Access* ranges, int64_t count, const Access* access) noexcept:
    cdef int64_t first = first_ending_after(ranges, count, access.start)
    return first < count and ranges[first].start < access.end


cdef void merge(Footprint footprint) noexcept:
    cdef Access* accesses = footprint.accesses
    cdef int64_t index, count = 0
    if footprint.count > 1:
        qsort(accesses, footprint.count, sizeof(Access), writes_first)
    footprint.write_count = 0
    for index in range(footprint.count):
        if (count and accesses[count - 1].writes == accesses[index].writes
                and accesses[index].start <= accesses[count - 1].end):
            accesses[count - 1].end = max(accesses[count - 1].end, accesses[index].end)
        else:
            accesses[count] = accesses[index]
            count += 1
            footprint.write_count += accesses[index].writes
    footprint.count = count


cdef int64_t make_room(Footprint footprint, int64_t capacity, int64_t more) except -1:
    """Return the new capacity. Merging first keeps it near the size of the result."""
    if footprint.count + more <= capacity:
        return capacity
    merge(footprint)
    capacity = max(capacity, 3 * footprint.count + 4 * more)
    cdef void* grown = PyMem_RawRealloc(footprint.accesses, capacity * sizeof(Access))
    if grown == NULL:
        raise MemoryError()
    footprint.accesses = <Access*>grown
    return capacity


cdef int64_t add(Footprint footprint, int64_t capacity, const Access* accesses,
                 int64_t count) except -1:
    cdef int64_t index
    capacity = make_room(footprint, capacity, count)
    for index in range(count):
        if not accesses[index].start & IN_SLOT:
            footprint.accesses[footprint.count] = accesses[index]
            footprint.count += 1
    return capacity


cdef Footprint footprint_of(const Command* commands, int64_t count):
    cdef Footprint footprint = Footprint.__new__(Footprint)
    cdef Access accesses[MOST_REGIONS]
    cdef int64_t index, capacity = 0
    for index in range(count):
        capacity = add(footprint, capacity, accesses, list_accesses(commands + index, accesses))
    merge(footprint)
    return footprint


cdef Footprint footprint_of_accesses(const Access* accesses, int64_t count):
    cdef Footprint footprint = Footprint.__new__(Footprint)
    add(footprint, 0, accesses, count)
    merge(footprint)
    return footprint


cdef bint conflict_among(Access* accesses, int64_t count) noexcept:
    cdef uint64_t written_to = 0, touched_to = 0
    cdef int64_t index
    if count > 1:
        qsort(accesses, count, sizeof(Access), by_start)
    for index in range(count):
        if accesses[index].start < (touched_to if accesses[index].writes else written_to):
            return True
        touched_to = max(touched_to, accesses[index].end)
        if accesses[index].writes:
            written_to = max(written_to, accesses[index].end)
    return False


cdef Footprint union_of(list pieces):
    if len(pieces) == 1:
        return pieces[0]
    cdef Footprint piece, footprint = Footprint.__new__(Footprint)
    cdef int64_t capacity = 0
    for piece in pieces:
        capacity = add(footprint, capacity, piece.accesses, piece.count)
    merge(footprint)
    return footprint
