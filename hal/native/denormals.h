/* This thread's treatment of denormal floats. */
#ifndef HAL_DENORMALS_H
#define HAL_DENORMALS_H

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#define HAL_FLUSH_BITS 0x8040 /* flush to zero, denormals are zero */
static inline uint64_t hal_float_control(void) { return _mm_getcsr(); }
static inline void hal_set_float_control(uint64_t bits) { _mm_setcsr((unsigned)bits); }
#elif defined(__aarch64__)
#define HAL_FLUSH_BITS (1 << 24)
static inline uint64_t hal_float_control(void) {
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}
static inline void hal_set_float_control(uint64_t bits) {
    __asm__ volatile("msr fpcr, %0" : : "r"(bits));
}
#else
#define HAL_FLUSH_BITS 0
static inline uint64_t hal_float_control(void) { return 0; }
static inline void hal_set_float_control(uint64_t bits) { (void)bits; }
#endif

#endif
