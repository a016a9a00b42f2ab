/* This thread's floating-point mode: rounding, the treatment of denormals, and traps. It leaves out
   the flags that record errors. fegetmode would do, but only glibc has it. */
#ifndef HAL_FLOAT_MODE_H
#define HAL_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#define HAL_FLUSH_BITS 0x8040 /* flush to zero, denormals are zero */
#define HAL_SSE_FLAGS 0x3Fu

/* The x87 unit, which works on long doubles, has a control word of its own: the upper half. */
static inline uint64_t hal_float_mode(void) {
    uint16_t x87;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    return (uint64_t)x87 << 32 | (_mm_getcsr() & ~HAL_SSE_FLAGS);
}

static inline void hal_set_float_mode(uint64_t mode) {
    uint16_t x87 = (uint16_t)(mode >> 32);
    __asm__ volatile("fldcw %0" : : "m"(x87));
    _mm_setcsr((uint32_t)mode | (_mm_getcsr() & HAL_SSE_FLAGS));
}
#elif defined(__aarch64__)
#define HAL_FLUSH_BITS (1 << 24)

static inline uint64_t hal_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void hal_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#include <fenv.h>
#define HAL_FLUSH_BITS 0

static inline uint64_t hal_float_mode(void) { return (uint64_t)fegetround(); }
static inline void hal_set_float_mode(uint64_t mode) { fesetround((int)mode); }
#endif

#endif
