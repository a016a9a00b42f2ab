/* One vector path's steps. vector_paths.h includes this once for each path, having defined:
 *   PATH(name)  the path's spelling of a function;    TARGET  the attributes that it needs;
 *   VECTOR      a register of one or more 16-byte lanes;
 *   STREAM(dst, first, second)  an aligned store of two registers that passes by the cache;
 *   LOAD_LANES(src, pitch)      a register whose lanes come from addresses `pitch` apart;
 *   ZIP(half, bits, a, b)       the items of one half of each lane, from a and b by turns.
 */

TARGET HAL_INLINE VECTOR PATH(load)(const char *src) {
    VECTOR value;
    memcpy(&value, src, sizeof value);
    return value;
}

TARGET static int PATH(all_below)(const uint64_t *indices, int64_t count, uint64_t limit) {
    typedef uint64_t Words __attribute__((vector_size(sizeof(VECTOR))));
    enum { WORDS = sizeof(VECTOR) / 8 };
    Words signs[2] = {{0}};
    for (; count >= 2 * WORDS; count -= 2 * WORDS, indices += 2 * WORDS)
        HAL_EACH(k, 2) {
            Words index = (Words)PATH(load)((const char *)(indices + k * WORDS));
            signs[k] |= index | (limit - 1 - index);
        }
    uint64_t sign = 0;
    HAL_EACH(k, WORDS) sign |= signs[0][k] | signs[1][k];
    return sign >> 63 == 0 && hal_portable_all_below(indices, count, limit);
}

TARGET static void PATH(copy_lines)(char *dst, const char *src, int64_t count) {
    VECTOR parts[64 / sizeof(VECTOR)];
    _Pragma("GCC unroll 2") for (; count > 0; count--, dst += 64, src += 64) {
        HAL_EACH(k, 64 / sizeof(VECTOR)) parts[k] = PATH(load)(src + k * sizeof(VECTOR));
        HAL_EACH(k, 64 / sizeof(VECTOR)) ((VECTOR *)dst)[k] = parts[k];
    }
}

TARGET static void PATH(repeat_line)(char *dst, const char *line, int64_t count) {
    VECTOR parts[64 / sizeof(VECTOR)];
    HAL_EACH(k, 64 / sizeof(VECTOR)) parts[k] = PATH(load)(line + k * sizeof(VECTOR));
    _Pragma("GCC unroll 2") for (; count > 0; count--, dst += 64)
        HAL_EACH(k, 64 / sizeof(VECTOR)) ((VECTOR *)dst)[k] = parts[k];
}

TARGET static void PATH(stream_line)(char *dst, const char *line, int64_t count) {
    VECTOR parts[64 / sizeof(VECTOR)];
    HAL_EACH(k, 64 / sizeof(VECTOR)) parts[k] = PATH(load)(line + k * sizeof(VECTOR));
    for (; count > 0; count--, dst += 64)
        HAL_EACH(k, 32 / sizeof(VECTOR))
            STREAM((VECTOR *)dst + 2 * k, parts[2 * k], parts[2 * k + 1]);
}

TARGET static void PATH(stream_lines)(char *dst, const char *src, int64_t count) {
    VECTOR parts[64 / sizeof(VECTOR)];
    for (; count > 0; count--, dst += 64, src += 64) {
        HAL_EACH(k, 64 / sizeof(VECTOR)) parts[k] = PATH(load)(src + k * sizeof(VECTOR));
        HAL_EACH(k, 32 / sizeof(VECTOR))
            STREAM((VECTOR *)dst + 2 * k, parts[2 * k], parts[2 * k + 1]);
    }
}

/* Each lane holds a square of items, which log2(side) rounds of zipping transpose. A block that
 * would pass an edge is moved back inside it, and writes some items a second time. */
#define HAL_TRANSPOSE(bits, rounds)                                                               \
    TARGET static void PATH(transpose##bits)(char *dst, int64_t dst_pitch, const char *src,       \
                                             int64_t src_pitch, int64_t rows, int64_t columns) {  \
        enum { SIZE = bits / 8, SIDE = 16 / SIZE, WIDTH = sizeof(VECTOR) / SIZE };                \
        VECTOR now[SIDE], next[SIDE];                                                             \
        for (int64_t row = 0; row < rows; row += SIDE) {                                          \
            if (row > rows - SIDE) row = rows - SIDE;                                             \
            for (int64_t column = 0; column < columns; column += WIDTH) {                         \
                if (column > columns - WIDTH) column = columns - WIDTH;                           \
                const char *from = src + column * src_pitch + row * SIZE;                         \
                char *to = dst + row * dst_pitch + column * SIZE;                                 \
                HAL_EACH(k, SIDE) now[k] = LOAD_LANES(from + k * src_pitch, SIDE * src_pitch);    \
                HAL_EACH(round, rounds) {                                                         \
                    HAL_EACH(k, SIDE / 2) {                                                       \
                        next[2 * k] = ZIP(lo, bits, now[k], now[k + SIDE / 2]);                   \
                        next[2 * k + 1] = ZIP(hi, bits, now[k], now[k + SIDE / 2]);               \
                    }                                                                             \
                    HAL_EACH(k, SIDE) now[k] = next[k];                                           \
                }                                                                                 \
                HAL_EACH(k, SIDE) *(PATH(unaligned) *)(to + k * dst_pitch) = now[k];              \
            }                                                                                     \
        }                                                                                         \
    }

typedef VECTOR PATH(unaligned) __attribute__((aligned(1), may_alias));
HAL_TRANSPOSE(8, 4)
HAL_TRANSPOSE(16, 3)
HAL_TRANSPOSE(32, 2)
HAL_TRANSPOSE(64, 1)

static void PATH(transpose)(char *dst, int64_t dst_pitch, const char *src, int64_t src_pitch,
                            int64_t rows, int64_t columns, int64_t itemsize) {
    (itemsize == 1   ? PATH(transpose8)
     : itemsize == 2 ? PATH(transpose16)
     : itemsize == 4 ? PATH(transpose32)
                     : PATH(transpose64))(dst, dst_pitch, src, src_pitch, rows, columns);
}

#undef HAL_TRANSPOSE
#undef PATH
#undef TARGET
#undef VECTOR
#undef STREAM
#undef LOAD_LANES
#undef ZIP
