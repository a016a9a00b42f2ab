"""Contiguous fills and copies."""
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcmp, memcpy, memmove, memset

from hal.native.vector cimport LANE, LINE, end_streaming
from hal.runtime.context cimport Context, is_interrupted
from hal.runtime.machine cimport FAR, NEAR, STREAMED, Reach, cached_bytes, path, reach_of
from hal.runtime.pool cimport parallel_for, threads_of
from hal.runtime.tuning cimport (
    CHUNK_COST,
    FILL_SPEEDUP,
    PAGE,
    SEAM_BYTES,
    SEED_BYTES,
    SHORT_FILL,
    SHORTEST_STREAM,
    STRING_PIECE,
)


# A unit of either is one aligned page of the destination.
cdef struct Transfer:
    char* dst
    const char* src  # or the pattern
    int64_t length
    int64_t pattern_length  # 0 for a copy
    Reach reach
    int64_t kept  # how much of each stripe a streamed fill stores in the cache


# A move between ranges that overlap.
cdef struct Shift:
    char* dst
    const char* src
    int64_t length
    int64_t distance
    int64_t unit  # the bytes in a segment, or across a strip


cdef inline int64_t bytes_to_line(const char* address) noexcept nogil:
    return -<uint64_t>address % LINE


cdef enum:
    VECTOR_COPY = 16 << 10
    STRIPE = 256 << 10


cdef inline void copy_cached(char* dst, const char* src, int64_t length) noexcept nogil:
    """Copy without overlap, leaving to memcpy what its string moves do well.

    They are slow to start, and on Zen 3 over ten times slower throughout if the destination lies a
    few bytes further into its page than the source, as one block from malloc often does.
    """
    cdef int64_t head = bytes_to_line(dst)
    if (length <= LONG_MOVE or path.copy_lines == NULL
            or length > VECTOR_COPY and <uint64_t>(dst - src - 1) % PAGE >= LINE - 1):
        memcpy(dst, src, length)
        return
    memcpy(dst, src, LINE)
    path.copy_lines(dst + head, src + head, <uint64_t>(length - head) // LINE)
    memcpy(dst + length - LINE, src + length - LINE, LINE)


cdef void move_long(char* dst, const char* src, int64_t length) noexcept nogil:
    if llabs(dst - src) < length:
        memmove(dst, src, length)
    else:
        copy_cached(dst, src, length)


cdef void copy_part(char* dst, const char* src, int64_t length, Reach reach) noexcept nogil:
    cdef int64_t done = 0, lines
    if reach == STREAMED and (length >= SHORTEST_STREAM or (<uint64_t>dst | length) % LINE == 0):
        done = bytes_to_line(dst)
        if done:
            memcpy(dst, src, done)
        lines = (length - done) // LINE
        path.stream_lines(dst + done, src + done, lines)
        done += lines * LINE
    while done < length:
        copy_cached(dst + done, src + done, min(length - done, <int64_t>STRING_PIECE))
        done += STRING_PIECE


cdef inline void fill_words(char* dst, int64_t length, uint64_t low, uint64_t high) noexcept nogil:
    """Fill at least a lane, where the pattern's length divides both a lane and `length`."""
    cdef uint64_t lane[2]
    cdef int64_t done = 0
    lane[0], lane[1] = low, high
    while done < length - LINE:
        memcpy(dst + done, lane, LANE)
        memcpy(dst + done + LANE, lane, LANE)
        memcpy(dst + done + 2 * LANE, lane, LANE)
        memcpy(dst + done + 3 * LANE, lane, LANE)
        done += LINE
    if done < length - 2 * LANE:
        memcpy(dst + done, lane, LANE)
        memcpy(dst + done + LANE, lane, LANE)
    memcpy(dst + max(length - 2 * LANE, 0), lane, LANE)
    memcpy(dst + length - LANE, lane, LANE)


cdef void fill_by_doubling(char* dst, int64_t length, const char* pattern,
                           int64_t pattern_length) noexcept nogil:
    cdef int64_t done = min(length, pattern_length)
    memcpy(dst, pattern, done)
    while done < length:
        copy_cached(dst + done, dst, min(done, length - done))
        done *= 2


cdef inline void fill_short(char* dst, int64_t length, const char* pattern,
                            int64_t pattern_length) noexcept nogil:
    cdef uint16_t half
    cdef uint32_t word
    cdef uint64_t low, high
    if pattern_length == 1:
        memset(dst, pattern[0], length)
        return
    if length < LANE:
        fill_by_doubling(dst, length, pattern, pattern_length)
        return
    if pattern_length == 4:
        memcpy(&word, pattern, 4)
        low = high = word * <uint64_t>0x0000000100000001
    elif pattern_length == 8:
        memcpy(&low, pattern, 8)
        high = low
    elif pattern_length == 2:
        memcpy(&half, pattern, 2)
        low = high = half * <uint64_t>0x0001000100010001
    elif pattern_length == LANE:
        memcpy(&low, pattern, 8)
        memcpy(&high, pattern + 8, 8)
    else:
        fill_by_doubling(dst, length, pattern, pattern_length)
        return
    fill_words(dst, length, low, high)


cdef inline bint is_zero(const char* line) noexcept nogil:
    return line[0] == 0 and memcmp(line, line + 1, LINE - 1) == 0


cdef void fill_lines(char* dst, int64_t length, const char* pattern, int64_t pattern_length,
                     Reach reach) noexcept nogil:
    """Fill with a pattern whose length divides a line, so that all aligned lines are alike."""
    cdef int64_t head = bytes_to_line(dst)
    cdef int64_t lines = (length - head) // LINE
    cdef char sample[2 * LINE]
    fill_short(sample, 2 * LINE, pattern, pattern_length)
    if head:
        memcpy(dst, sample, LINE)
    if reach == STREAMED and path.stream_zeros != NULL and is_zero(sample):
        path.stream_zeros(dst + head, lines)
    elif reach == STREAMED:
        path.stream_line(dst + head, sample + head, lines)
    elif reach == FAR and pattern_length <= 8 and length >= PAGE and path.repeat_far != NULL:
        path.repeat_far(dst + head, sample + head, lines)
    else:
        path.repeat_line(dst + head, sample + head, lines)
    if head + lines * LINE < length:
        memcpy(dst + length - LINE, sample, LINE)


cdef void fill_from_seed(char* dst, int64_t length, const char* pattern, int64_t pattern_length,
                         Reach reach) noexcept nogil:
    """Fill with any pattern, by copying from the start of `dst` while that stays in the cache."""
    cdef int64_t piece, done = pattern_length + SEED_BYTES
    done = min(done + bytes_to_line(dst + done), length)
    fill_by_doubling(dst, done, pattern, pattern_length)
    while done < length:
        piece = min(length - done, <int64_t>SEED_BYTES)
        copy_part(dst + done, dst + done % pattern_length, piece, reach)
        done += piece


cdef void fill_part(char* dst, int64_t length, const char* pattern, int64_t pattern_length,
                    Reach reach) noexcept nogil:
    cdef int64_t done = 0
    if length <= SHORT_FILL:
        fill_short(dst, length, pattern, pattern_length)
    elif pattern_length == 1 and (reach == FAR or reach == NEAR and length < PAGE):
        memset(dst, pattern[0], length)
    elif pattern_length <= LINE and pattern_length & (pattern_length - 1) == 0:
        fill_lines(dst, length, pattern, pattern_length, reach)
    elif pattern_length < SEED_BYTES:
        fill_from_seed(dst, length, pattern, pattern_length, reach)
    else:
        while done < length:
            copy_part(dst + done, pattern, pattern_length, reach)
            done += pattern_length


cdef void fill_bytes(char* dst, int64_t length, const char* pattern,
                     int64_t pattern_length) noexcept nogil:
    if length <= SHORT_FILL:
        fill_short(dst, length, pattern, pattern_length)
    else:
        fill_part(dst, length, pattern, pattern_length, NEAR)


cdef void fill_range(const Transfer* fill, int64_t start, int64_t end, Reach reach) noexcept nogil:
    """Fill a range that may begin and end inside the pattern."""
    cdef int64_t phase = start % fill.pattern_length, length
    if phase:
        length = min(fill.pattern_length - phase, end - start)
        copy_part(fill.dst + start, fill.src + phase, length, reach)
        start += length
    length = (end - start) % fill.pattern_length
    fill_part(fill.dst + start, end - start - length, fill.src, fill.pattern_length, reach)
    copy_part(fill.dst + end - length, fill.src, length, reach)


cdef void fill_stripes(const Transfer* fill, int64_t start, int64_t end) noexcept nogil:
    """Stream only what the cache cannot hold, so that the cache and memory both take stores."""
    cdef int64_t phase, stop
    while start < end:
        phase = <uint64_t>(fill.dst + start) % STRIPE
        stop = min(start - phase + (fill.kept if phase < fill.kept else STRIPE), end)
        fill_range(fill, start, stop, FAR if phase < fill.kept else STREAMED)
        start = stop


cdef int transfer_pages(void* argument, int64_t first, int64_t last) noexcept nogil:
    cdef const Transfer* transfer = <Transfer*>argument
    cdef int64_t lead = <uint64_t>transfer.dst % PAGE
    cdef int64_t start = max(first * PAGE - lead, 0)
    cdef int64_t end = min(last * PAGE - lead, transfer.length)
    if transfer.kept:
        fill_stripes(transfer, start, end)
    elif transfer.pattern_length:
        fill_range(transfer, start, end, transfer.reach)
    else:
        copy_part(transfer.dst + start, transfer.src + start, end - start, transfer.reach)
    if transfer.reach == STREAMED:
        end_streaming()
    return 0


cdef inline int run_transfer(Context* context, Transfer transfer, int64_t cost) noexcept nogil:
    cdef int64_t pages = (<uint64_t>transfer.dst % PAGE + transfer.length + PAGE - 1) // PAGE
    return parallel_for(context, transfer_pages, &transfer, pages, cost)


cdef int parallel_fill(Context* context, char* dst, int64_t length, const char* pattern,
                       int64_t pattern_length) noexcept nogil:
    if is_small(length // FILL_SPEEDUP):
        fill_bytes(dst, length, pattern, pattern_length)
        return 0
    cdef Transfer fill = Transfer(dst, pattern, length, pattern_length, reach_of(context, length),
                                  0)
    if fill.reach == STREAMED and pattern_length <= LINE:
        fill.kept = cached_bytes(context) * 3 // 4 * STRIPE // length & -PAGE
    return run_transfer(context, fill, length // FILL_SPEEDUP)


cdef int shift_strips(void* argument, int64_t first, int64_t last) noexcept nogil:
    """Seen as rows of `distance` bytes, each row moves onto the next: columns are independent."""
    cdef const Shift* shift = <Shift*>argument
    cdef int64_t left = first * shift.unit, right = min(last * shift.unit, shift.distance)
    cdef int64_t start, length, row = 0
    while row + left < shift.length:
        length = min(row + right, shift.length) - row - left
        start = row + left if shift.dst < shift.src else shift.length - row - left - length
        copy_part(shift.dst + start, shift.src + start, length, FAR)
        row += shift.distance
    return 0


cdef inline int64_t seam_start(const Shift* shift, int64_t segment) noexcept nogil:
    """Where a segment's source lies in the destination of its neighbour."""
    if shift.dst < shift.src:
        return segment * shift.unit - shift.distance
    return segment * shift.unit


cdef int shift_segments(void* argument, int64_t first, int64_t last) noexcept nogil:
    """Move each segment except for its seam, which the caller has saved."""
    cdef const Shift* shift = <Shift*>argument
    cdef int64_t segment, start, end
    for segment in range(first, last):
        start = segment * shift.unit
        end = min(start + shift.unit, shift.length)
        if shift.dst > shift.src and segment > 0:
            start += shift.distance
        elif shift.dst < shift.src and end < shift.length:
            end -= shift.distance
        if start < end:
            memmove(shift.dst + start, shift.src + start, end - start)
    return 0


cdef int shift_with_seams(Context* context, Shift* shift, int64_t segments) noexcept nogil:
    cdef char seams[SEAM_BYTES]
    cdef int64_t segment, start
    shift.unit = max((shift.length + segments - 1) // segments, shift.distance)
    segments = (shift.length + shift.unit - 1) // shift.unit
    for segment in range(1, segments):
        start = seam_start(shift, segment)
        memcpy(seams + (segment - 1) * shift.distance, shift.src + start,
               min(shift.distance, shift.length - start))
    if parallel_for(context, shift_segments, shift, segments, shift.length):
        return 1
    for segment in range(1, segments):
        start = seam_start(shift, segment)
        memcpy(shift.dst + start, seams + (segment - 1) * shift.distance,
               min(shift.distance, shift.length - start))
    return 0


cdef int move_overlapping(Context* context, char* dst, const char* src,
                          int64_t length) noexcept nogil:
    """Move in rounds of bounded units, starting from the end that frees its source first."""
    cdef Shift shift
    shift.distance = llabs(dst - src)
    cdef int64_t strips = (shift.distance + PAGE - 1) // PAGE
    cdef int64_t segments = min(SEAM_BYTES // shift.distance + 1, 4 * threads_of(context))
    cdef int64_t start, done = 0
    while done < length:
        shift.length = min(length - done, max(strips, segments) * CHUNK_COST)
        start = done if dst < src else length - done - shift.length
        shift.dst, shift.src = dst + start, src + start
        if strips >= segments:
            shift.unit = PAGE
            if parallel_for(context, shift_strips, &shift, strips, shift.length):
                return 1
        elif shift_with_seams(context, &shift, segments):
            return 1
        done += shift.length
        if done < length and is_interrupted(context):
            return 1
    return 0


cdef int parallel_move(Context* context, char* dst, const char* src, int64_t length) noexcept nogil:
    if is_small(length):
        move_bytes(dst, src, length)
        return 0
    if llabs(dst - src) >= length:
        return run_transfer(
            context, Transfer(dst, src, length, 0, reach_of(context, 2 * length), 0), length)
    return 0 if dst == src else move_overlapping(context, dst, src, length)
