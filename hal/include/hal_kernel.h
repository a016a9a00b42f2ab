/* The calling convention of every host kernel. */
#ifndef HAL_KERNEL_H
#define HAL_KERNEL_H

#include <stdint.h>

#define HAL_MESSAGE_SIZE 200

/* One call covers the box of items begin[axis] <= index < end[axis]. Calls run on many threads at
 * once, without the GIL. An elementwise kernel gets begin[0] == 0, and bindings that point at the
 * first item of the call. */
typedef struct hal_call {
    int64_t begin[3];
    int64_t end[3];
    void *const *bindings;
    const int64_t *steps;  /* elementwise kernels: bytes between the items of each binding */
    const int64_t *sizes;  /* dispatched kernels: bytes in each binding */
    const void *constants; /* laid out as a C struct of the declared types */
    const void *state;     /* what was fixed when the kernel was loaded */
    char *message;         /* HAL_MESSAGE_SIZE bytes, where a failing kernel may say why */
} hal_call;

/* Returns 0, or any other value to fail the command. */
typedef int (*hal_kernel_function)(const hal_call *call);

#endif
