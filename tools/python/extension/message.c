/* This file shows a received message to Python, and copies it when buffers are low. */
#include "python/extension/receiver.h"

static size_t shape_bytes(const struct weir_message *message)
{
    return message->dimension_count * sizeof(*message->shape);
}

static size_t parts_bytes(const struct weir_message *message)
{
    return message->part_count * sizeof(*message->part_bytes);
}

static size_t dtype_bytes(const struct weir_message *message)
{
    return message->dtype != NULL ? strlen(message->dtype) + 1 : 0;
}

/* Returns the copy, and steps over it. */
static void *append(char **at, const void *section, size_t bytes)
{
    if (bytes > 0)
        memcpy(*at, section, bytes);
    *at += bytes;
    return *at - bytes;
}

static size_t padded(size_t bytes)
{
    return (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t) * sizeof(uint64_t);
}

/* The library goes on knowing the message, so that it can still be acknowledged. */
static bool move_out(struct holding *holding, struct session *session)
{
    struct weir_message *message = &holding->message;
    struct weir_message copy = *message;
    if (!holding_allocate(holding, padded(copy.bytes) + shape_bytes(&copy) + parts_bytes(&copy) +
                                       dtype_bytes(&copy) + copy.meta_bytes)) {
        weir_release(session->handle, message);
        return false;
    }
    char *at = holding->own_memory;
    PyThreadState *thread = copy.bytes >= LARGE_COPY_BYTES ? PyEval_SaveThread() : NULL;
    copy.data = append(&at, copy.data, copy.bytes);
    if (thread != NULL)
        PyEval_RestoreThread(thread);
    at += padded(copy.bytes) - copy.bytes;
    copy.shape = append(&at, copy.shape, shape_bytes(&copy));
    copy.part_bytes = append(&at, copy.part_bytes, parts_bytes(&copy));
    copy.dtype = copy.dtype != NULL ? append(&at, copy.dtype, dtype_bytes(&copy)) : NULL;
    copy.meta = append(&at, copy.meta, copy.meta_bytes);

    weir_release(session->handle, message);
    memcpy(copy.internal, message->internal, sizeof(copy.internal));
    *message = copy;
    return true;
}

bool message_take(struct message *message, struct session *session)
{
    if (message->holding.message.flags & WEIR_BUFFERS_LOW)
        return move_out(&message->holding, session);
    holding_keep(&message->holding, session);
    return true;
}

static const struct weir_message *fields_of(PyObject *self)
{
    return &((struct holding *)self)->message;
}

static PyObject *bytes_of(const void *section, size_t bytes)
{
    return PyBytes_FromStringAndSize(section, (Py_ssize_t)bytes);
}

static PyObject *get_time_ns(PyObject *self, void *unused)
{
    return PyLong_FromUnsignedLongLong(fields_of(self)->time_ns);
}

static PyObject *get_after_gap(PyObject *self, void *unused)
{
    return PyBool_FromLong((fields_of(self)->flags & WEIR_AFTER_GAP) != 0);
}

static PyObject *get_is_broadcast(PyObject *self, void *unused)
{
    return PyBool_FromLong((fields_of(self)->flags & WEIR_IS_BROADCAST) != 0);
}

static PyObject *get_raw_meta(PyObject *self, void *unused)
{
    return bytes_of(fields_of(self)->meta, fields_of(self)->meta_bytes);
}

static PyObject *get_dtype(PyObject *self, void *unused)
{
    return Py_BuildValue("y", fields_of(self)->dtype);
}

static PyObject *get_shape(PyObject *self, void *unused)
{
    return bytes_of(fields_of(self)->shape, shape_bytes(fields_of(self)));
}

static PyObject *get_parts(PyObject *self, void *unused)
{
    return bytes_of(fields_of(self)->part_bytes, parts_bytes(fields_of(self)));
}

static PyGetSetDef attributes[] = {
    { "time_ns", get_time_ns, NULL, "When the broker got it, since 1970; 0 if unknown.", NULL },
    { "after_gap", get_after_gap, NULL, "Whether data was lost just before it.", NULL },
    { "is_broadcast", get_is_broadcast, NULL, "In a group: whether every member gets it.", NULL },
    { "raw_meta", get_raw_meta, NULL, "Its metadata, as the bytes that were stored.", NULL },
    { "_dtype", get_dtype, NULL, NULL, NULL },
    { "_shape", get_shape, NULL, NULL, NULL },
    { "_parts", get_parts, NULL, NULL, NULL },
    { 0 },
};

PyTypeObject message_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
    .tp_name = "weir._weir.Message",
    .tp_base = &holding_type,
    .tp_basicsize = sizeof(struct message),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_getset = attributes,
};
