/* Atomics named for their memory order, and the waits that locks and thread pools are built on. */
#ifndef HAL_SYNC_H
#define HAL_SYNC_H

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct { _Atomic int64_t value; } hal_atomic;

/* Keeps what follows it in a struct off the cache line of what precedes it. */
typedef struct { char bytes[64]; } hal_line_gap;

#define hal_load_relaxed(a) atomic_load_explicit(&(a)->value, memory_order_relaxed)
#define hal_load_acquire(a) atomic_load_explicit(&(a)->value, memory_order_acquire)
#define hal_load_seq(a) atomic_load(&(a)->value)
#define hal_store_relaxed(a, v) atomic_store_explicit(&(a)->value, v, memory_order_relaxed)
#define hal_store_release(a, v) atomic_store_explicit(&(a)->value, v, memory_order_release)
#define hal_store_seq(a, v) atomic_store(&(a)->value, v)
#define hal_add_relaxed(a, v) atomic_fetch_add_explicit(&(a)->value, v, memory_order_relaxed)
#define hal_add_seq(a, v) atomic_fetch_add(&(a)->value, v)
#define hal_or_seq(a, v) atomic_fetch_or(&(a)->value, v)
#define hal_and_seq(a, v) atomic_fetch_and(&(a)->value, v)
#define hal_swap_seq(a, v) atomic_exchange(&(a)->value, v)

static inline int hal_replace_seq(hal_atomic *a, int64_t expected, int64_t desired) {
    return atomic_compare_exchange_strong(&a->value, &expected, desired);
}

/* A futex is 32 bits: the low half of the atomic. */
static inline void *hal_low_half(hal_atomic *a) {
    return (char *)a + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0);
}

static inline void hal_sleep_while(hal_atomic *a, int64_t expected, int64_t nanoseconds) {
    struct timespec timeout = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    syscall(SYS_futex, hal_low_half(a), FUTEX_WAIT_PRIVATE, (uint32_t)expected,
            nanoseconds < 0 ? NULL : &timeout, NULL, 0);
}

static inline void hal_wake(hal_atomic *a, int count) {
    syscall(SYS_futex, hal_low_half(a), FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

static inline void hal_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline int64_t hal_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#define hal_now() hal_read_clock(CLOCK_MONOTONIC)
#define hal_coarse_now() hal_read_clock(CLOCK_MONOTONIC_COARSE)

/* A thread's stack is the default size, brought within these. The least is what Linux gives a main
   thread, and so what Python, foreign loops and drivers are written for: musl's default is 128 KiB,
   and glibc's follows `ulimit -s`. The most keeps a wide pool from using up the address space. */
#define HAL_MIN_STACK ((size_t)8 << 20)
#define HAL_MAX_STACK ((size_t)256 << 20)

/* runtime/affinity.pyx replaces this at import, to choose each new thread's CPUs. It is weak so
   that all modules share one. */
__attribute__((weak, visibility("hidden"))) int (*hal_create_thread)(
    pthread_t *, const pthread_attr_t *, void *(*)(void *), void *) = pthread_create;

/* The thread is detached, and leaves the signals that users send to Python's threads. Those that
   its own code raises stay open: if they were blocked, it would run on past a failure. */
static inline int hal_start_thread(void *(*main)(void *), void *argument) {
    static const int synchronous[] = {SIGABRT, SIGBUS,  SIGFPE, SIGILL,  SIGPIPE,
                                      SIGPROF, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ};
    sigset_t blocked, before;
    pthread_attr_t attributes;
    pthread_t thread;
    size_t stack;
    int error = pthread_attr_init(&attributes);
    if (error) return error;
    pthread_attr_getstacksize(&attributes, &stack);
    stack = stack < HAL_MIN_STACK ? HAL_MIN_STACK : stack > HAL_MAX_STACK ? HAL_MAX_STACK : stack;
    pthread_attr_setstacksize(&attributes, stack);
    sigfillset(&blocked);
    for (size_t k = 0; k < sizeof synchronous / sizeof *synchronous; k++)
        sigdelset(&blocked, synchronous[k]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    error = hal_create_thread(&thread, &attributes, main, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error ? error : pthread_detach(thread);
}

#define hal_name_thread(name) pthread_setname_np(pthread_self(), name)
#define hal_thread_number() ((int64_t)syscall(SYS_gettid))
#define hal_this_thread() ((uint64_t)pthread_self())

#endif
