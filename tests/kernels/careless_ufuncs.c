/* Ufuncs and a kernel that are right in a plain NumPy program, but take liberties. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <Python.h>
#include <hal_kernel.h>
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>
#include <sched.h>
#include <unistd.h>

#define LOOP(name) \
    static void name(char **args, const npy_intp *count, const npy_intp *steps, void *data)
#define ITEM(operand, index) (*(double *)(args[operand] + (index) * steps[operand]))

LOOP(advancing) {
    for (npy_intp i = 0; i < *count; i++, args[0] += steps[0], args[1] += steps[1])
        ITEM(1, 0) = 2 * ITEM(0, 0);
}

static volatile double scratch;

LOOP(with_scratch) {
    for (npy_intp i = 0; i < *count; i++) {
        scratch = ITEM(0, i);
        if (i % 512 == 0) sched_yield();
        ITEM(1, i) = 2 * scratch;
    }
}

LOOP(ignoring_steps) {
    for (npy_intp i = 0; i < *count; i++) ((double *)args[1])[i] = 2 * ((double *)args[0])[i];
}

LOOP(writing_first) {
    for (npy_intp i = 0; i < *count; i++) {
        *(volatile double *)&ITEM(1, i) = 2;
        ITEM(1, i) *= *(volatile double *)&ITEM(0, i);
    }
}

LOOP(warning) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred()) PyErr_WarnEx(PyExc_UserWarning, "from the loop", 1);
    PyGILState_Release(state);
    advancing(args, count, steps, data);
}

/* Says on a socket that it is running, and waits for the answer. */
LOOP(blocking) {
    char byte = 0;
    int socket = (int)ITEM(0, 0);
    ITEM(1, 0) = write(socket, &byte, 1) == 1 && read(socket, &byte, 1) == 1;
}

HAL_EXPORT int advancing_kernel(const hal_call *call) {
    advancing((char **)call->bindings, (npy_intp *)call->end, (npy_intp *)call->steps, NULL);
    return 0;
}

static struct {
    const char *name;
    PyUFuncGenericFunction loop;
} ufuncs[] = {
    {"advancing", advancing},           {"with_scratch", with_scratch},
    {"with_same_scratch", with_scratch}, {"ignoring_steps", ignoring_steps},
    {"writing_first", writing_first},   {"warning", warning},
    {"blocking", blocking},             {"updating_its_input", advancing},
};
static char types[] = {NPY_DOUBLE, NPY_DOUBLE};
static void *no_data[1];
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "careless_ufuncs", NULL, -1};

PyMODINIT_FUNC PyInit_careless_ufuncs(void) {
    import_array();
    import_umath();
    PyObject *module = PyModule_Create(&definition), *ufunc = NULL;
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    for (size_t i = 0; i < sizeof ufuncs / sizeof *ufuncs; i++) {
        ufunc = PyUFunc_FromFuncAndData(&ufuncs[i].loop, no_data, types, 1, 1, 1, PyUFunc_None,
                                        ufuncs[i].name, "", 0);
        PyModule_AddObject(module, ufuncs[i].name, ufunc);
    }
    ((PyUFuncObject *)ufunc)->op_flags[0] = NPY_ITER_READWRITE;
    return module;
}
