/* This file has the methods that every handle has. */
#include "python/extension/handle.h"

static struct handle *handle_of(PyObject *self)
{
    return (struct handle *)self;
}

PyObject *handle_call(PyObject *self, const struct call *call, PyObject *timeout)
{
    if (session_call(handle_of(self)->session, call, timeout) == CALL_RAISED)
        return NULL;
    Py_RETURN_NONE;
}

/* An argument converter, from bytes or None. */
static int to_text(PyObject *object, void *text)
{
    return object == Py_None || PyBytes_AsStringAndSize(object, text, NULL) == 0;
}

/* Points into a tuple of bytes. The caller frees the list. */
static const char **list_settings(PyObject *tuple)
{
    const char **list = PyMem_Calloc((size_t)PyTuple_GET_SIZE(tuple) + 1, sizeof(*list));
    if (list == NULL)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; list != NULL && i < PyTuple_GET_SIZE(tuple); i++) {
        if (!to_text(PyTuple_GET_ITEM(tuple, i), &list[i])) {
            PyMem_Free(list);
            return NULL;
        }
    }
    return list;
}

static PyObject *handle_open(PyObject *self, PyObject *arguments)
{
    static uint64_t opened_count;
    struct handle *handle = handle_of(self);
    struct weir_options options = { .size = sizeof(options) };
    int role = 0;
    PyObject *tuple = NULL;
    if (!PyArg_ParseTuple(arguments, "iO&O&O&O&O!I", &role, to_text, &options.stream, to_text,
                          &options.address, to_text, &options.name, to_text, &options.conf,
                          &PyTuple_Type, &tuple, &options.flags))
        return NULL;
    if (handle->number != 0)
        return raise_result(WEIR_MISUSE, WEIR_NOT_STORED, "a handle is opened only once");
    const char **settings = list_settings(tuple);
    if (settings == NULL)
        return NULL;
    options.role = (enum weir_role)role;
    options.settings = settings;
    handle->number = ++opened_count;
    handle->session = session_open(&options);
    PyMem_Free(settings);
    if (handle->session == NULL)
        return NULL;
    Py_RETURN_NONE;
}

struct goal {
    int stage;
    unsigned long long position;
};

static int attempt_wait(weir_handle *handle, void *argument, int timeout_ms)
{
    const struct goal *goal = argument;
    return weir_wait(handle, (enum weir_stage)goal->stage, goal->position, timeout_ms);
}

static PyObject *handle_wait(PyObject *self, PyObject *arguments)
{
    struct goal goal = { .position = WEIR_ALL };
    PyObject *position = NULL;
    PyObject *timeout = NULL;
    if (!PyArg_ParseTuple(arguments, "iOO", &goal.stage, &position, &timeout))
        return NULL;
    if (position != Py_None)
        goal.position = PyLong_AsUnsignedLongLong(position);
    if (PyErr_Occurred())
        return NULL;
    return handle_call(self, &(struct call){ attempt_wait, &goal, .is_quick = true }, timeout);
}

/* A handle that is closed, or has failed, may still have copies queued. */
static PyObject *handle_settle(PyObject *self, PyObject *unused)
{
    struct session *session = handle_of(self)->session;
    if (session == NULL)
        Py_RETURN_NONE;
    session_use(session);
    PyThreadState *thread = PyEval_SaveThread();
    weir_wait(session->handle, WEIR_COPIED, WEIR_ALL, WEIR_FOREVER);
    PyEval_RestoreThread(thread);
    session_leave(session);
    Py_RETURN_NONE;
}

static int attempt_stop(weir_handle *handle, void *argument, int timeout_ms)
{
    return weir_stop(handle, timeout_ms);
}

static PyObject *handle_stop(PyObject *self, PyObject *timeout)
{
    struct session *session = handle_of(self)->session;
    if (session == NULL)
        Py_RETURN_NONE;
    session->is_closed = true;
    /* A child has nothing to stop: the connection is its parent's. */
    return handle_call(self,
                       &(struct call){ attempt_stop, .is_stopping = true, .expected = WEIR_FORKED },
                       timeout);
}

static void leave_session(struct handle *handle)
{
    struct session *session = handle->session;
    if (session == NULL)
        return;
    handle->session = NULL;
    session->is_closed = true;
    /* Buffers may keep the session for long, so it must be stopping by then. */
    weir_stop(session->handle, 0);
    weir_progress(session->handle, &handle->progress);
    session_leave(session);
}

static PyObject *handle_free(PyObject *self, PyObject *unused)
{
    leave_session(handle_of(self));
    Py_RETURN_NONE;
}

static void handle_deallocate(PyObject *self)
{
    leave_session(handle_of(self));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *handle_fileno(PyObject *self, PyObject *unused)
{
    struct session *session = handle_of(self)->session;
    if (session == NULL) {
        session_check_open(session);
        return NULL;
    }
    int fd = weir_fd(session->handle);
    return fd < 0 ? raise_last_error() : PyLong_FromLong(fd);
}

static PyObject *handle_progress(PyObject *self, PyObject *unused)
{
    struct handle *handle = handle_of(self);
    if (handle->session != NULL && weir_progress(handle->session->handle, &handle->progress) < 0)
        return raise_last_error();
    return Py_BuildValue("KKKK", (unsigned long long)handle->progress.next,
                         (unsigned long long)handle->progress.durable,
                         (unsigned long long)handle->progress.gpu_copies,
                         (unsigned long long)handle->progress.gpu_copies_over);
}

static PyObject *get_closed(PyObject *self, void *unused)
{
    const struct session *session = handle_of(self)->session;
    return PyBool_FromLong(session == NULL || session->is_closed);
}

static PyMethodDef methods[] = {
    { "_open", handle_open, METH_VARARGS, NULL },
    { "_wait", handle_wait, METH_VARARGS, NULL },
    { "_stop", handle_stop, METH_O, NULL },
    { "_settle", handle_settle, METH_NOARGS, NULL },
    { "_leave_session", handle_free, METH_NOARGS, NULL },
    { "_progress", handle_progress, METH_NOARGS, NULL },
    { "fileno", handle_fileno, METH_NOARGS,
      "fileno($self)\n--\n\n"
      "A descriptor that becomes readable once a call that raised Timeout may succeed." },
    { 0 },
};

static PyGetSetDef attributes[] = {
    { "closed", get_closed, NULL, "Whether it has been closed.", NULL },
    { 0 },
};

PyTypeObject handle_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
    .tp_name = "weir._weir.Handle",
    .tp_basicsize = sizeof(struct handle),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = handle_deallocate,
    .tp_methods = methods,
    .tp_getset = attributes,
};
