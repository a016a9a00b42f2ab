/* The calling convention of every host kernel, and the table by which a library describes its own.
 * C99 or C++11. */
#ifndef HAL_KERNEL_H
#define HAL_KERNEL_H

#include <stdint.h>

#define HAL_ABI_VERSION 1
#define HAL_MESSAGE_SIZE 200
/* A failure that Python sees as an IndexError. The value is one that no errno has. */
#define HAL_BAD_INDEX 0x48414C01

/* A whole dispatch. An axis that it does not use has an offset of 0 and a size of 1. */
typedef struct hal_grid {
    int64_t offset[3];
    int64_t size[3];
    int64_t workgroup[3]; /* zeros, unless a workgroup size was given */
} hal_grid;

/* One call covers the box of items begin[axis] <= index < end[axis]. Calls run on many threads at
 * once, without the GIL. An elementwise kernel gets begin[0] == 0, and bindings that point at the
 * first item of the call. They are set anew for each call, so it may move them along. */
typedef struct hal_call {
    int64_t begin[3];
    int64_t end[3];
    void *const *bindings;
    const int64_t *steps;  /* elementwise kernels: bytes between the items of each binding */
    const int64_t *sizes;  /* dispatched kernels: bytes in each binding */
    const void *constants; /* laid out as a C struct of the declared types */
    const void *state;     /* what was fixed when the kernel was loaded */
    char *message;         /* HAL_MESSAGE_SIZE bytes, where a failing kernel may say why */
    const hal_grid *grid;  /* dispatched kernels */
    /* Dispatched kernels: item k is the index at which binding k's number of dimensions stands,
     * followed by its shape and then its strides in bytes. */
    const int64_t *geometry;
} hal_call;

/* Returns 0, or any other value to fail the command. */
typedef int (*hal_kernel_function)(const hal_call *call);

static inline int hal_ndim(const hal_call *call, int binding) {
    return (int)call->geometry[call->geometry[binding]];
}

static inline const int64_t *hal_shape(const hal_call *call, int binding) {
    return call->geometry + call->geometry[binding] + 1;
}

/* For `return hal_fail(call, "why");` */
static inline int hal_fail(const hal_call *call, const char *why) {
    int at = 0;
    for (; at < HAL_MESSAGE_SIZE - 1 && why[at]; at++) call->message[at] = why[at];
    call->message[at] = 0;
    return 1;
}

enum { HAL_DISPATCH, HAL_ELEMENTWISE };

typedef struct hal_entry {
    const char *name;
    hal_kernel_function function;
    const char *layout; /* such as "inout float32 y, in float32 x, float32 a" */
    int32_t kind;       /* HAL_DISPATCH or HAL_ELEMENTWISE */
} hal_entry;

typedef struct hal_library {
    uint32_t abi_version;
    uint32_t entry_count;
    const hal_entry *entries;
    /* Such as "int32 taps = 3, float32 gain". `state` points at a C struct of these. */
    const char *specialization;
} hal_library;

#ifdef __cplusplus
#define HAL_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define HAL_EXPORT __attribute__((visibility("default")))
#endif

/* Once in a library: HAL_LIBRARY("", {"saxpy", saxpy, "...", HAL_DISPATCH}, ...) */
#define HAL_LIBRARY(specialization, ...)                                                          \
    HAL_EXPORT const hal_library *hal_query_library(void) {                                       \
        static const hal_entry entries[] = {__VA_ARGS__};                                         \
        static const hal_library library = {HAL_ABI_VERSION, sizeof entries / sizeof entries[0],  \
                                            entries, specialization};                             \
        return &library;                                                                          \
    }

#endif
