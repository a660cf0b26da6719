/* This file lends a holding's memory to Python, and gives it back. */
#include "python/extension/holding.h"

#define ALIGNMENT 64

static uint64_t fork_count;

void holding_note_fork(void)
{
    fork_count++;
}

void holding_keep(struct holding *holding, struct session *session)
{
    holding->session = session_use(session);
    holding->fork_count = fork_count;
}

bool holding_allocate(struct holding *holding, size_t bytes)
{
    if (posix_memalign(&holding->own_memory, ALIGNMENT, bytes > 0 ? bytes : 1) == 0)
        return true;
    PyErr_NoMemory();
    return false;
}

static void holding_free(PyObject *self)
{
    struct holding *holding = (struct holding *)self;
    if (holding->session != NULL) {
        if (holding->fork_count == fork_count)
            weir_release(holding->session->handle, &holding->message);
        session_leave(holding->session);
    }
    free(holding->own_memory);
    Py_TYPE(self)->tp_free(self);
}

static int holding_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    struct holding *holding = (struct holding *)self;
    return PyBuffer_FillInfo(view, self, holding->message.data, (Py_ssize_t)holding->message.bytes,
                             !holding->is_writable, flags);
}

static PyObject *get_data(PyObject *self, void *unused)
{
    return PyMemoryView_FromObject(self);
}

static PyObject *get_position(PyObject *self, void *unused)
{
    return PyLong_FromUnsignedLongLong(((struct holding *)self)->message.position);
}

static PyObject *get_is_copy(PyObject *self, void *unused)
{
    return PyBool_FromLong(((struct holding *)self)->own_memory != NULL);
}

static PyGetSetDef attributes[] = {
    { "data", get_data, NULL, "The payload, as a memoryview of bytes.", NULL },
    { "position", get_position, NULL, "How many messages come before it in its stream.", NULL },
    { "is_copy", get_is_copy, NULL, "Whether it is in ordinary memory, as buffers ran low.", NULL },
    { 0 },
};

static PyBufferProcs buffer_procs = { .bf_getbuffer = holding_get_buffer };

PyTypeObject holding_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
    .tp_name = "weir._weir.Holding",
    .tp_basicsize = sizeof(struct holding),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = holding_free,
    .tp_as_buffer = &buffer_procs,
    .tp_getset = attributes,
};
