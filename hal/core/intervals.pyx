"""A set of byte ranges that finds those overlapping a given one."""


cdef inline uint64_t priority(const Interval* entry) noexcept nogil:
    cdef uint64_t bits = <uint64_t>entry * 0x9E3779B97F4A7C15ULL
    return (bits ^ bits >> 32) * 0xD6E8FEB86659FD93ULL


cdef inline int side_for(const Interval* entry, const Interval* root) noexcept nogil:
    if entry.access.start != root.access.start:
        return entry.access.start > root.access.start
    return entry > root


cdef inline Interval* refresh(Interval* root) noexcept nogil:
    cdef int side
    root.furthest = root.access.end
    for side in range(2):
        if root.children[side] != NULL:
            root.furthest = max(root.furthest, root.children[side].furthest)
    return root


cdef Interval* insert(Interval* root, Interval* entry) noexcept nogil:
    if root == NULL:
        return entry
    cdef int side = side_for(entry, root)
    cdef Interval* child = insert(root.children[side], entry)
    if child != entry or priority(child) <= priority(root):
        root.children[side] = child
        root.furthest = max(root.furthest, entry.access.end)
        return root
    root.children[side] = child.children[1 - side]
    child.children[1 - side] = refresh(root)
    return refresh(child)


cdef Interval* join(Interval* low, Interval* high) noexcept nogil:
    if low == NULL or high == NULL:
        return high if low == NULL else low
    if priority(low) > priority(high):
        low.children[1] = join(low.children[1], high)
        return refresh(low)
    high.children[0] = join(low, high.children[0])
    return refresh(high)


cdef Interval* erase(Interval* root, Interval* entry) noexcept nogil:
    if root == entry:
        return join(root.children[0], root.children[1])
    cdef int side = side_for(entry, root)
    root.children[side] = erase(root.children[side], entry)
    return refresh(root) if root.furthest == entry.access.end else root


cdef int search(Interval* root, const Access* access, Interval** found, int most) noexcept nogil:
    cdef int count = 0
    while root != NULL and root.furthest > access.start and count < most:
        count += search(root.children[0], access, found + count, most - count)
        if root.access.start >= access.end:
            break
        if root.access.end > access.start and count < most:
            found[count] = root
            count += 1
        root = root.children[1]
    return count


cdef void add_interval(Intervals* intervals, Interval* entry) noexcept nogil:
    entry.children[0] = entry.children[1] = NULL
    entry.furthest = entry.access.end
    entry.is_listed = True
    intervals.roots[entry.access.writes] = insert(intervals.roots[entry.access.writes], entry)


cdef void remove_interval(Intervals* intervals, Interval* entry) noexcept nogil:
    if entry.is_listed:
        entry.is_listed = False
        intervals.roots[entry.access.writes] = erase(intervals.roots[entry.access.writes], entry)


cdef int find_conflicts(const Intervals* intervals, const Access* access, Interval** found,
                        int most) noexcept nogil:
    cdef int count = search(intervals.roots[1], access, found, most)
    if access.writes:
        count += search(intervals.roots[0], access, found + count, most - count)
    return count
