from libc.stdint cimport int64_t

from hal.runtime.casts cimport Number
from hal.runtime.nest cimport Nest


# How items are stored.
cdef struct Format:
    int64_t itemsize
    Number number  # in a source, NOT_A_NUMBER if it needs no cast
    int swap  # how many bytes to reverse at a time, if they are not in this machine's order

# Both run on this thread alone.
# Converts between layouts that share no byte. It changes `nest`, and ignores its item size.
cdef void convert_nest(Nest* nest, const Format* dst, const Format* src) noexcept nogil
# Casts `rows` of `pitch` aligned, native items that lie side by side. Items [first, first + width)
# of each go to rows that are `dst_pitch` bytes apart. All must fit in TILE_BYTES once cast.
cdef void cast_short_rows(char* dst, int64_t dst_pitch, const Format* dst_format, const char* src,
                          const Format* src_format, int64_t rows, int64_t pitch, int64_t first,
                          int64_t width) noexcept nogil
