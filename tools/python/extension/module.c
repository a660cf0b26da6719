/* This file makes the module, raises its errors and sorts the arguments of its fast calls. */
#include "python/extension/module.h"

#include "python/extension/dlpack.h"
#include "python/extension/handle.h"
#include "python/extension/receiver.h"
#include "python/extension/sender.h"

struct hooks hooks;

PyObject *raise_result(int result, enum weir_fate fate, const char *text)
{
    /* A path in the text may be in any encoding. */
    PyObject *decoded = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    PyObject *error = PyObject_CallFunction(hooks.make_error, "iiN", result, (int)fate, decoded);
    if (error != NULL)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *raise_last_error(void)
{
    const struct weir_error *error = weir_last_error();
    return raise_result(error->result, error->fate, error->text);
}

static Py_ssize_t find_name(const char *const *names, PyObject *keyword)
{
    for (Py_ssize_t i = 0; names[i] != NULL; i++)
        if (PyUnicode_CompareWithASCIIString(keyword, names[i]) == 0)
            return i;
    return -1;
}

bool parse_arguments(const char *const *names, Py_ssize_t required, PyObject *const *arguments,
                     Py_ssize_t count, PyObject *keywords, PyObject **values)
{
    Py_ssize_t total = 0;
    for (; names[total] != NULL; total++)
        values[total] = total < count ? arguments[total] : NULL;
    if (count > total) {
        PyErr_Format(PyExc_TypeError, "expected at most %zd arguments, got %zd", total, count);
        return false;
    }
    for (Py_ssize_t i = 0; keywords != NULL && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        Py_ssize_t index = find_name(names, keyword);
        if (index < count) {
            PyErr_Format(PyExc_TypeError, "%s argument %R", index < 0 ? "unexpected" : "repeated",
                         keyword);
            return false;
        }
        values[index] = arguments[count + i];
    }
    for (Py_ssize_t i = 0; i < total; i++) {
        if (values[i] == NULL && i < required) {
            PyErr_Format(PyExc_TypeError, "missing argument '%s'", names[i]);
            return false;
        }
        values[i] = values[i] != NULL ? values[i] : Py_None;
    }
    return true;
}

int to_pointer(PyObject *number, void *pointer)
{
    *(void **)pointer = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *configure(PyObject *module, PyObject *arguments)
{
    struct hooks given;
    if (!PyArg_ParseTuple(arguments, "O!OOO", &PyType_Type, &given.message_type, &given.make_error,
                          &given.describe, &given.encode_meta))
        return NULL;
    if (!PyType_IsSubtype(given.message_type, &message_type))
        return PyErr_Format(PyExc_TypeError, "%R is no kind of message", given.message_type);
    Py_INCREF(arguments); /* keeps them for good */
    hooks = given;
    Py_RETURN_NONE;
}

static PyObject *note_fork(PyObject *module, PyObject *unused)
{
    holding_note_fork();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    { "configure", configure, METH_VARARGS, NULL },
    { "read_dlpack", dlpack_read, METH_O, NULL },
    { "note_fork", note_fork, METH_NOARGS, NULL },
    { 0 },
};

static struct PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "weir._weir",
                                         .m_size = -1, .m_methods = functions };

#define CONSTANT(name)     \
    {                      \
#name, WEIR_##name \
    }

static const struct {
    const char *name;
    long value;
} constants[] = {
    CONSTANT(SENDER),
    CONSTANT(RECEIVER),
    CONSTANT(LIST),
    CONSTANT(STAT),
    CONSTANT(DELETE),
    CONSTANT(WATCHER),
    CONSTANT(RESUME),
    CONSTANT(DURABLE),
    CONSTANT(CONNECTED),
    CONSTANT(COPIED),
    CONSTANT(NOT_STORED),
    CONSTANT(MAYBE_STORED),
    CONSTANT(STORED),
    CONSTANT(END),
    CONSTANT(INCOMPLETE),
    CONSTANT(TIMEOUT),
    CONSTANT(MISUSE),
    CONSTANT(NO_MEMORY),
    CONSTANT(NO_BUFFER),
    CONSTANT(TOO_LARGE),
    CONSTANT(AWAY),
    CONSTANT(SETTINGS),
    CONSTANT(REFUSED),
    CONSTANT(FORKED),
    { "CLOSED", RESULT_CLOSED },
};

static bool fill(PyObject *module)
{
    PyTypeObject *types[] = { &handle_type,  &sender_type, &receiver_type,
                              &holding_type, &loan_type,   &message_type };
    for (size_t i = 0; i < sizeof(types) / sizeof(PyTypeObject *); i++)
        if (PyModule_AddType(module, types[i]) < 0)
            return false;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(constants); i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    return PyModule_AddStringConstant(module, "VERSION", weir_version()) == 0;
}

PyMODINIT_FUNC PyInit__weir(void); /* NOLINT(bugprone-reserved-identifier,cert-dcl*) */

PyMODINIT_FUNC PyInit__weir(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && !fill(module))
        Py_CLEAR(module);
    return module;
}
