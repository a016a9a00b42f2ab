"""Casts and byte swaps. Since version 2, NumPy lends its casts only to holders of the GIL."""
from libc.math cimport rint
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hal.native.fenv cimport FE_OVERFLOW, FE_UNDERFLOW, feraiseexcept

cdef enum:
    BATCH = 256  # items in each hop of a cast that takes two

ctypedef fused Floating:
    float
    double
    long double

ctypedef fused Real:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double
    long double

ctypedef fused Result:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double
    long double

cdef int[TRUTH + 1] SIZES = [
    0, 1, 2, 4, 8, 1, 2, 4, 8, sizeof(float), sizeof(double), sizeof(long double),
    2 * sizeof(float), 2 * sizeof(double), 2 * sizeof(long double), 2, 1]


cdef inline int size_of(Number kind) noexcept nogil:
    return SIZES[<int>kind]


cdef inline void assign(Result* dst, const Real* src, int64_t count) noexcept nogil:
    cdef int64_t index
    for index in range(count):
        dst[index] = <Result>src[index]


cdef void cast_from(void* dst, Number dst_type, const Real* src, int64_t count) noexcept nogil:
    cdef int64_t index
    if dst_type == TRUTH:
        for index in range(count):
            (<uint8_t*>dst)[index] = src[index] != 0
    elif dst_type == FLOAT:
        assign(<float*>dst, src, count)
    elif dst_type == DOUBLE:
        assign(<double*>dst, src, count)
    elif dst_type == LONG_DOUBLE:
        assign(<long double*>dst, src, count)
    elif Real not in Floating:  # a signed result has the bits of the unsigned one
        if size_of(dst_type) == 1:
            assign(<uint8_t*>dst, src, count)
        elif size_of(dst_type) == 2:
            assign(<uint16_t*>dst, src, count)
        elif size_of(dst_type) == 4:
            assign(<uint32_t*>dst, src, count)
        else:
            assign(<uint64_t*>dst, src, count)


cdef void cast_real(void* dst, Number dst_type, const void* src, Number src_type,
                    int64_t count) noexcept nogil:
    if src_type == INT8:
        cast_from(dst, dst_type, <const int8_t*>src, count)
    elif src_type == INT16:
        cast_from(dst, dst_type, <const int16_t*>src, count)
    elif src_type == INT32:
        cast_from(dst, dst_type, <const int32_t*>src, count)
    elif src_type == INT64:
        cast_from(dst, dst_type, <const int64_t*>src, count)
    elif src_type == UINT8:
        cast_from(dst, dst_type, <const uint8_t*>src, count)
    elif src_type == UINT16:
        cast_from(dst, dst_type, <const uint16_t*>src, count)
    elif src_type == UINT32:
        cast_from(dst, dst_type, <const uint32_t*>src, count)
    elif src_type == UINT64:
        cast_from(dst, dst_type, <const uint64_t*>src, count)
    elif src_type == FLOAT:
        cast_from(dst, dst_type, <const float*>src, count)
    elif src_type == DOUBLE:
        cast_from(dst, dst_type, <const double*>src, count)
    else:
        cast_from(dst, dst_type, <const long double*>src, count)


cdef void widen_halves(uint32_t* dst, const uint16_t* src, int64_t count) noexcept nogil:
    """Write the bits of floats. It has no branch, so that it vectorizes."""
    cdef int64_t index
    cdef uint32_t magnitude, tiny_bits, is_tiny, is_special
    cdef float tiny
    for index in range(count):
        magnitude = src[index] & 0x7FFF
        tiny = <float><int32_t>magnitude * <float>(1.0 / (1 << 24))
        memcpy(&tiny_bits, &tiny, 4)
        is_tiny = -<uint32_t>(magnitude < 0x400)
        is_special = -<uint32_t>(magnitude >= 0x7C00)
        magnitude = (magnitude << 13) + ((127 - 15) << 23) | is_special & 0x7F800000
        dst[index] = <uint32_t>(src[index] & 0x8000) << 16 | (
            tiny_bits & is_tiny | magnitude & ~is_tiny)


cdef void narrow_to_halves(uint16_t* dst, const double* src, int64_t count) noexcept nogil:
    """Round to the nearest, and ties to even."""
    cdef int64_t index
    cdef uint64_t bits, magnitude, half
    cdef double units
    cdef int flags = 0
    for index in range(count):
        memcpy(&bits, src + index, 8)
        magnitude = bits << 1 >> 1
        if magnitude >> 52 == 0x7FF:  # a NaN keeps the top of its payload, and stays a NaN
            half = 0x7C00 | max(magnitude >> 42 & 0x3FF, <uint64_t>(magnitude << 12 != 0))
        elif magnitude >> 52 < 1023 - 14:
            units = abs(src[index]) * (1 << 24)
            half = <uint64_t>rint(units)
            if half != units:
                flags |= FE_UNDERFLOW
        else:
            magnitude += (1ULL << 41) - 1 + (magnitude >> 42 & 1)
            half = (magnitude >> 42) - ((1023 - 15) << 10)
            if half >= 0x7C00:
                half = 0x7C00
                flags |= FE_OVERFLOW
        dst[index] = bits >> 63 << 15 | half
    if flags:
        feraiseexcept(flags)


cdef inline void add_imaginary(Floating* dst, const Floating* src, int64_t count) noexcept nogil:
    cdef int64_t index
    for index in range(count):
        dst[2 * index] = src[index]
        dst[2 * index + 1] = 0


cdef inline bint is_complex(Number kind) noexcept nogil:
    return COMPLEX_FLOAT <= kind <= COMPLEX_LONG_DOUBLE


cdef inline Number part_of(Number kind) noexcept nogil:
    return <Number>(kind - COMPLEX_FLOAT + FLOAT)


cdef void cast_in_hops(void* dst, Number dst_type, const void* src, Number src_type,
                       int64_t count) noexcept nogil:
    cdef long double between[BATCH]
    if is_complex(src_type):  # to a truth value
        cast_real(between, TRUTH, src, part_of(src_type), 2 * count)
        cast_real(dst, TRUTH, between, UINT16, count)
    elif src_type == TRUTH:  # any byte but 0 is true
        cast_real(between, TRUTH, src, UINT8, count)
        cast_numbers(dst, dst_type, between, UINT8, count)
    elif src_type == HALF:
        widen_halves(<uint32_t*>between, <const uint16_t*>src, count)
        cast_numbers(dst, dst_type, between, FLOAT, count)
    elif dst_type == HALF:
        cast_real(between, DOUBLE, src, src_type, count)
        narrow_to_halves(<uint16_t*>dst, <double*>between, count)
    else:
        cast_real(between, part_of(dst_type), src, src_type, count)
        if dst_type == COMPLEX_FLOAT:
            add_imaginary(<float*>dst, <float*>between, count)
        elif dst_type == COMPLEX_DOUBLE:
            add_imaginary(<double*>dst, <double*>between, count)
        else:
            add_imaginary(<long double*>dst, between, count)


cdef void cast_numbers(void* dst, Number dst_type, const void* src, Number src_type,
                       int64_t count) noexcept nogil:
    cdef int64_t done = 0
    if is_complex(src_type) and is_complex(dst_type):
        cast_real(dst, part_of(dst_type), src, part_of(src_type), 2 * count)
    elif src_type == TRUTH and size_of(dst_type) == 1:
        cast_real(dst, TRUTH, src, UINT8, count)
    elif src_type <= LONG_DOUBLE and (dst_type <= LONG_DOUBLE or dst_type == TRUTH):
        cast_real(dst, dst_type, src, src_type, count)
    else:
        while done < count:
            cast_in_hops(<char*>dst + done * size_of(dst_type), dst_type,
                         <const char*>src + done * size_of(src_type), src_type,
                         min(count - done, <int64_t>BATCH))
            done += BATCH


cdef inline void swap_units(char* dst, const char* src, int64_t length, int unit) noexcept nogil:
    """Works on pairs of bytes, which any vector unit can turn round and reorder."""
    cdef uint16_t pairs[8]
    cdef uint16_t turned[8]
    cdef int64_t index
    cdef int pair
    for index in range(length // 16):
        memcpy(pairs, src + 16 * index, 16)
        for pair in range(8):
            turned[pair] = pairs[pair ^ (unit // 2 - 1)] << 8 | pairs[pair ^ (unit // 2 - 1)] >> 8
        memcpy(dst + 16 * index, turned, 16)


cdef void swap_bytes(char* dst, const char* src, int64_t length, int unit) noexcept nogil:
    cdef int64_t done = length & -16
    cdef int byte
    if unit == 2:
        swap_units(dst, src, length, 2)
    elif unit == 4:
        swap_units(dst, src, length, 4)
    elif unit == 8:
        swap_units(dst, src, length, 8)
    else:
        done = 0
    while done < length:
        for byte in range(unit // 2):
            dst[done + byte], dst[done + unit - 1 - byte] = (src[done + unit - 1 - byte],
                                                             src[done + byte])
        done += unit
