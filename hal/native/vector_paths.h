/* The intrinsics behind each vector path, and which paths this CPU can run. */
#ifndef HAL_VECTOR_PATHS_H
#define HAL_VECTOR_PATHS_H

#include <string.h>

#include "vector.h"

#define HAL_INLINE static inline __attribute__((always_inline))
/* Unrolled in full, so that the arrays it indexes stay in registers. */
#define HAL_EACH(k, count) _Pragma("GCC unroll 16") for (int k = 0; k < (int)(count); k++)

static void hal_portable_repeat_line(char *dst, const char *line, int64_t count) {
    char held[64];
    memcpy(held, line, 64);
    for (; count > 0; count--, dst += 64) memcpy(dst, held, 64);
}

static inline int hal_portable_all_below(const uint64_t *indices, int64_t count, uint64_t limit) {
    while (count > 0 && indices[count - 1] < limit) count--;
    return count == 0;
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#define PATH(name) hal_sse2_##name
#define TARGET
#define VECTOR __m128i
#define STREAM(dst, a, b) (_mm_stream_si128(dst, a), _mm_stream_si128((dst) + 1, b))
#define LOAD_LANES(src, pitch) hal_sse2_load(src)
#define ZIP(half, bits, a, b) _mm_unpack##half##_epi##bits(a, b)
#include "vector_steps.h"

#define PATH(name) hal_avx2_##name
#define TARGET __attribute__((target("avx2")))
#define VECTOR __m256i
#define STREAM(dst, a, b) (_mm256_stream_si256(dst, a), _mm256_stream_si256((dst) + 1, b))
#define LOAD_LANES(src, pitch) _mm256_set_m128i(hal_sse2_load((src) + (pitch)), hal_sse2_load(src))
#define ZIP(half, bits, a, b) _mm256_unpack##half##_epi##bits(a, b)
#include "vector_steps.h"

static void hal_avx2_transpose_any(char *dst, int64_t dst_pitch, const char *src,
                                   int64_t src_pitch, int64_t rows, int64_t columns,
                                   int64_t itemsize) {
    (columns * itemsize < 32 ? hal_sse2_transpose : hal_avx2_transpose)(
        dst, dst_pitch, src, src_pitch, rows, columns, itemsize);
}

/* A fast string store claims whole lines without reading them first. */
static void hal_repeat_string(char *dst, const char *line, int64_t count) {
    uint64_t word;
    memcpy(&word, line, 8);
    count *= 8;
    __asm__ volatile("rep stosq" : "+D"(dst), "+c"(count) : "a"(word) : "memory");
}

/* AMD's CLZERO sends no data to memory, so it outruns the link that limits streaming stores. */
static void hal_zero_lines(char *dst, int64_t count) {
    for (; count > 0; count--, dst += 64) __asm__ volatile("clzero" ::"a"(dst) : "memory");
}

#define HAL_LANE __m128i
#define HAL_PICK_TARGET __attribute__((target("avx2")))
#define HAL_PICK(src, mask) _mm_shuffle_epi8(hal_sse2_load(src), mask)

#elif defined(__aarch64__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#include <arm_neon.h>

#define HAL_ZIP_lo(bits) vzip1q_u##bits
#define HAL_ZIP_hi(bits) vzip2q_u##bits
#define HAL_ITEMS(bits, a) ((__typeof__(vdupq_n_u##bits(0)))(a))

#define PATH(name) hal_neon_##name
#define TARGET
#define VECTOR uint8x16_t
#define STREAM(dst, a, b) \
    __asm__ volatile("stnp %q1, %q2, [%0]" ::"r"(dst), "w"(a), "w"(b) : "memory")
#define LOAD_LANES(src, pitch) hal_neon_load(src)
#define ZIP(half, bits, a, b) \
    ((uint8x16_t)HAL_ZIP_##half(bits)(HAL_ITEMS(bits, a), HAL_ITEMS(bits, b)))
#include "vector_steps.h"

#define HAL_LANE uint8x16_t
#define HAL_PICK_TARGET
#define HAL_PICK(src, mask) vqtbl1q_u8(hal_neon_load(src), mask)
#endif

#ifdef HAL_PICK
HAL_PICK_TARGET HAL_INLINE void hal_shuffle_of(char *dst, int64_t dst_step, const char *src,
                                               int64_t src_step, int64_t src_pitch,
                                               const uint8_t *masks, int inputs, int64_t count) {
    HAL_LANE held[8];
    HAL_EACH(k, inputs) memcpy(held + k, masks + 16 * k, 16);
    _Pragma("GCC unroll 2") for (; count > 0; count--, dst += dst_step, src += src_step) {
        HAL_LANE picked = {0};
        HAL_EACH(k, inputs) picked |= HAL_PICK(src + k * src_pitch, held[k]);
        memcpy(dst, &picked, 16);
    }
}

HAL_PICK_TARGET static void hal_shuffle(char *dst, int64_t dst_step, const char *src,
                                        int64_t src_step, int64_t src_pitch, const uint8_t *masks,
                                        int inputs, int64_t count) {
#define HAL_CASE(n) \
    case n: hal_shuffle_of(dst, dst_step, src, src_step, src_pitch, masks, n, count); break;
    switch (inputs) {
        HAL_CASE(1) HAL_CASE(2) HAL_CASE(3) HAL_CASE(4)
        HAL_CASE(5) HAL_CASE(6) HAL_CASE(7) HAL_CASE(8)
    }
#undef HAL_CASE
}
#endif

#define HAL_STEPS(path)                                                                   \
    .name = #path, .all_below = hal_##path##_all_below, .copy_lines = hal_##path##_copy_lines, \
    .repeat_line = hal_##path##_repeat_line, .stream_line = hal_##path##_stream_line,     \
    .stream_lines = hal_##path##_stream_lines

/* Stores up to three paths, the fastest last, and counts them. */
static int hal_list_vector_paths(hal_vector_path *paths) {
    int count = 0;
    paths[count++] = (hal_vector_path){
        "portable", .all_below = hal_portable_all_below, .repeat_line = hal_portable_repeat_line};
#if defined(__x86_64__)
    unsigned eax, features = 0, amd_features = 0, ecx, edx;
    __get_cpuid_count(7, 0, &eax, &features, &ecx, &edx);
    __get_cpuid(0x80000008, &eax, &amd_features, &ecx, &edx);
    int has_fast_strings = features >> 9 & 1, has_clzero = amd_features & 1;
    paths[count++] = (hal_vector_path){HAL_STEPS(sse2), .transpose = hal_sse2_transpose};
    if (__builtin_cpu_supports("avx2"))
        paths[count++] = (hal_vector_path){
            HAL_STEPS(avx2), .repeat_far = has_fast_strings ? hal_repeat_string : NULL,
            .stream_zeros = has_clzero ? hal_zero_lines : NULL,
            .transpose = hal_avx2_transpose_any, .shuffle = hal_shuffle};
#elif defined(HAL_PICK)
    paths[count++] = (hal_vector_path){
        HAL_STEPS(neon), .transpose = hal_neon_transpose, .shuffle = hal_shuffle};
#endif
    return count;
}

#endif
