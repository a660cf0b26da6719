/*
 * The extension weir._weir holds what runs for every message. The package's Python files add the
 * rest, and hand the extension the few functions that it calls back.
 *
 * Everything here runs with the GIL held, unless it says otherwise.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "libweir/weir.h"

/* The package's error for a handle that was closed. It follows the values of enum weir_result. */
#define RESULT_CLOSED (-100)

/* Gives a method table any kind of method. */
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

struct hooks {
    PyTypeObject *message_type; /* weir.Message */
    PyObject *make_error;       /* (result, fate, text) gives an exception */
    PyObject *describe;         /* (data) gives (bytes, layout), or None if it is on a GPU */
    PyObject *encode_meta;      /* (dict) gives bytes */
};

extern struct hooks hooks;

/* Both set an exception, and return NULL. The second takes the library's last error. */
PyObject *raise_result(int result, enum weir_fate fate, const char *text);
PyObject *raise_last_error(void);

/*
 * Sorts a call's arguments into `values`, by the NULL-terminated `names`. Those that are left out
 * become None. Returns false with an exception set.
 */
bool parse_arguments(const char *const *names, Py_ssize_t required, PyObject *const *arguments,
                     Py_ssize_t count, PyObject *keywords, PyObject **values);

/* An argument converter, from an int. */
int to_pointer(PyObject *number, void *pointer);
