/* What the memory pool needs of C and Cython cannot spell. */
#ifndef HAL_PAGES_H
#define HAL_PAGES_H

#include <malloc.h>

/* A number of each thread's own, 0 until it is set. Each module has its own copy. */
static _Thread_local int hal_thread_number __attribute__((unused));

/* glibc keeps freed pages in the middle of its heap unless it is asked; musl does not. */
static inline void hal_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

#endif
