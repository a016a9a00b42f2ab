/* Two things that CPython's API has no single call for. */
#ifndef HAL_PYTHON_STATE_H
#define HAL_PYTHON_STATE_H

#include <Python.h>

/* Moves the calling thread's own exception out, or returns NULL. It needs no GIL. */
static inline PyObject *hal_take_exception(PyThreadState *state) {
    PyObject *exception = state->current_exception;
    if (exception) state->current_exception = NULL;
    return exception;
}

#define hal_small_integer(number) (PyUnstable_Long_IsCompact((PyLongObject *)(number)) \
    ? PyUnstable_Long_CompactValue((PyLongObject *)(number)) : -1)

#endif
