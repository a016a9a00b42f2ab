/* What differs between versions of CPython: making a thread's state, moving the calling thread's
   own exception, which needs no GIL, and reading a small integer without a call. */
#ifndef HAL_PYTHON_STATE_H
#define HAL_PYTHON_STATE_H

#include <Python.h>

#if PY_VERSION_HEX >= 0x030C0000
#define hal_new_thread_state PyThreadState_New

static inline int hal_take_exception(PyThreadState *state, PyObject **parts) {
    if (!state->current_exception) return 0;
    parts[0] = (PyObject *)Py_TYPE(state->current_exception);
    parts[1] = state->current_exception;
    parts[2] = state->current_exception = NULL;
    return 1;
}

#define hal_restore_exception(parts) PyErr_SetRaisedException((parts)[1])
#define hal_small_integer(number) (PyUnstable_Long_IsCompact((PyLongObject *)(number)) \
    ? PyUnstable_Long_CompactValue((PyLongObject *)(number)) : -1)
#else
/* 3.11's PyThreadState_New makes these two calls, and crashes if the first finds no memory. */
PyAPI_FUNC(void) _PyThreadState_SetCurrent(PyThreadState *);
static inline PyThreadState *hal_new_thread_state(PyInterpreterState *interpreter) {
    PyThreadState *state = _PyThreadState_Prealloc(interpreter);
    if (state) _PyThreadState_SetCurrent(state);
    return state;
}

static inline int hal_take_exception(PyThreadState *state, PyObject **parts) {
    if (!state->curexc_type) return 0;
    parts[0] = state->curexc_type;
    parts[1] = state->curexc_value;
    parts[2] = state->curexc_traceback;
    state->curexc_type = state->curexc_value = state->curexc_traceback = NULL;
    return 1;
}

#define hal_restore_exception(parts) PyErr_Restore((parts)[0], (parts)[1], (parts)[2])
#define hal_small_integer(number) (Py_SIZE(number) == 1 \
    ? (Py_ssize_t)((PyLongObject *)(number))->ob_digit[0] : Py_SIZE(number) == 0 ? 0 : -1)
#endif

#endif
