/* The register-level steps of the transfer loops. A line is 64 bytes, aligned in a destination. */
#ifndef HAL_VECTOR_H
#define HAL_VECTOR_H

#include <stdint.h>

typedef uint8_t hal_lane __attribute__((vector_size(16)));

/* A step that a path lacks is NULL. vector.pxd says what each one does. */
typedef struct {
    const char *name;
    void (*repeat_line)(char *dst, const char *line, int64_t count);
    int (*all_below)(const uint64_t *indices, int64_t count, uint64_t limit);
    void (*copy_lines)(char *dst, const char *src, int64_t count);
    void (*repeat_far)(char *dst, const char *line, int64_t count);
    void (*stream_line)(char *dst, const char *line, int64_t count);
    void (*stream_lines)(char *dst, const char *src, int64_t count);
    void (*stream_zeros)(char *dst, int64_t count);
    void (*transpose)(char *dst, int64_t dst_pitch, const char *src, int64_t src_pitch,
                      int64_t rows, int64_t columns, int64_t itemsize);
    void (*shuffle)(char *dst, int64_t dst_step, const char *src, int64_t src_step,
                    int64_t src_pitch, const uint8_t *masks, int inputs, int64_t count);
} hal_vector_path;

/* x86 orders streaming stores by a fence of their own; elsewhere a release store covers them. */
static inline void hal_end_streaming(void) {
#if defined(__x86_64__)
    __asm__ volatile("sfence" ::: "memory");
#endif
}

typedef uint64_t hal_unaligned_word __attribute__((aligned(1)));
#define hal_read_once(address) (*(const volatile hal_unaligned_word *)(address))

/* Without the empty statement, GCC deletes a loop or a function that does nothing but prefetch. */
static inline void hal_prefetch(const void *address) {
    __builtin_prefetch(address, 0, 3);
    __asm__ volatile("");
}

#endif
