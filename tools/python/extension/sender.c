/* This file sends Python's buffers, lends the library's, and ends streams. */
#include "python/extension/sender.h"

#include "python/extension/handle.h"

struct sending {
    struct weir_message *message;
    unsigned flags;
};

static int attempt_send(weir_handle *handle, void *argument, int timeout_ms)
{
    const struct sending *sending = argument;
    return weir_send(handle, sending->message, sending->flags, timeout_ms);
}

/* Adds the metadata, sends the message, and returns its position. */
static PyObject *send_message(PyObject *self, struct weir_message *message, unsigned flags,
                              PyObject *meta, PyObject *timeout)
{
    PyObject *encoded = NULL;
    char *text = NULL;
    Py_ssize_t text_bytes = 0;
    if (meta != Py_None && ((encoded = PyObject_CallOneArg(hooks.encode_meta, meta)) == NULL ||
                            PyBytes_AsStringAndSize(encoded, &text, &text_bytes) < 0)) {
        Py_XDECREF(encoded);
        return NULL;
    }
    message->meta = text;
    message->meta_bytes = (size_t)text_bytes;
    struct sending sending = { message, flags };
    struct call call = { attempt_send, &sending,
                         .is_quick =
                             message->bytes < LARGE_COPY_BYTES && (flags & WEIR_ON_GPU) == 0 };
    int result = session_call(((struct handle *)self)->session, &call, timeout);
    Py_XDECREF(encoded);
    return result == CALL_RAISED ? NULL : PyLong_FromUnsignedLongLong(message->position);
}

/* An argument converter, from a tuple of the dtype or None, the packed shape and the packed parts.
 */
static int to_layout(PyObject *layout, void *out)
{
    struct weir_message *message = out;
    Py_ssize_t shape_bytes = 0;
    Py_ssize_t parts_bytes = 0;
    if (!PyArg_ParseTuple(layout, "zy#y#", &message->dtype, &message->shape, &shape_bytes,
                          &message->part_bytes, &parts_bytes))
        return false;
    message->dimension_count = (size_t)shape_bytes / sizeof(*message->shape);
    message->part_count = (size_t)parts_bytes / sizeof(*message->part_bytes);
    return true;
}

static PyObject *send_buffer(PyObject *self, struct weir_message *message, PyObject *data,
                             unsigned flags, PyObject *meta, PyObject *timeout)
{
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    message->data = view.buf;
    message->bytes = (size_t)view.len;
    PyObject *position = send_message(self, message, flags, meta, timeout);
    PyBuffer_Release(&view);
    return position;
}

static bool is_plain_bytes(PyObject *data)
{
    if (!PyMemoryView_Check(data))
        return PyBytes_CheckExact(data) || PyByteArray_CheckExact(data);
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_FULL_RO) < 0) {
        PyErr_Clear(); /* the slow way meets it again */
        return false;
    }
    bool is_plain =
        view.ndim == 1 && strcmp(view.format, "B") == 0 && PyBuffer_IsContiguous(&view, 'C');
    PyBuffer_Release(&view);
    return is_plain;
}

static PyObject *sender_send(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                             PyObject *keywords)
{
    static const char *const names[] = {
        "data", "meta", "timeout", "broadcast", "cuda_stream", NULL
    };
    PyObject *values[5];
    struct weir_message message = { 0 };
    if (count > 3)
        return PyErr_Format(PyExc_TypeError, "expected at most 3 arguments, got %zd", count);
    if (!parse_arguments(names, 1, arguments, count, keywords, values))
        return NULL;
    int is_broadcast = PyObject_IsTrue(values[3]);
    if (is_broadcast < 0)
        return NULL;
    unsigned flags = is_broadcast ? WEIR_BROADCAST : 0;
    if (values[4] == Py_None && is_plain_bytes(values[0]))
        return send_buffer(self, &message, values[0], flags, values[1], values[2]);

    PyObject *described = PyObject_CallOneArg(hooks.describe, values[0]);
    PyObject *data = NULL;
    PyObject *position = NULL;
    if (described == Py_None)
        position = PyObject_CallMethod(self, "_send_tensor", "OOOIO", values[0], values[1],
                                       values[2], flags, values[4]);
    else if (described != NULL && values[4] != Py_None)
        raise_result(WEIR_MISUSE, WEIR_NOT_STORED, "cuda_stream is only for an array on a GPU");
    else if (described != NULL && PyArg_ParseTuple(described, "OO&", &data, to_layout, &message))
        position = send_buffer(self, &message, data, flags, values[1], values[2]);
    Py_XDECREF(described);
    return position;
}

static PyObject *sender_send_from_gpu(PyObject *self, PyObject *arguments)
{
    struct weir_message message = { 0 };
    Py_ssize_t bytes = 0;
    unsigned flags = 0;
    PyObject *meta = NULL;
    PyObject *timeout = NULL;
    if (!PyArg_ParseTuple(arguments, "O&nO&O&IOO", to_pointer, &message.data, &bytes, to_pointer,
                          &message.cuda_stream, to_layout, &message, &flags, &meta, &timeout))
        return NULL;
    message.bytes = (size_t)bytes;
    return send_message(self, &message, flags | WEIR_ON_GPU, meta, timeout);
}

struct borrowing {
    struct weir_message *message;
    size_t bytes;
};

static int attempt_loan(weir_handle *handle, void *argument, int timeout_ms)
{
    const struct borrowing *borrowing = argument;
    return weir_loan(handle, borrowing->message, borrowing->bytes, timeout_ms);
}

/* Where the program holds all the library's buffers, it gets memory that will be copied. */
static bool borrow(struct holding *loan, struct session *session, size_t bytes, PyObject *timeout)
{
    struct borrowing borrowing = { &loan->message, bytes };
    struct call call = { attempt_loan, &borrowing, .is_quick = true, .expected = WEIR_NO_BUFFER };
    int result = session_call(session, &call, timeout);
    if (result == WEIR_OK)
        holding_keep(loan, session);
    if (result != WEIR_NO_BUFFER)
        return result == WEIR_OK;
    if (!holding_allocate(loan, bytes))
        return false;
    loan->message = (struct weir_message){ .data = loan->own_memory, .bytes = bytes };
    return true;
}

static PyObject *sender_loan(PyObject *self, PyObject *arguments)
{
    Py_ssize_t bytes = 0;
    PyObject *timeout = NULL;
    if (!PyArg_ParseTuple(arguments, "nO", &bytes, &timeout))
        return NULL;
    struct holding *loan = (struct holding *)loan_type.tp_alloc(&loan_type, 0);
    struct session *session = ((struct handle *)self)->session;
    if (loan == NULL || !session_check_open(session)) {
        Py_XDECREF(loan);
        return NULL;
    }
    loan->is_writable = true;
    if (!borrow(loan, session_use(session), (size_t)bytes, timeout))
        Py_CLEAR(loan);
    session_leave(session);
    return (PyObject *)loan;
}

static PyObject *sender_send_loan(PyObject *self, PyObject *arguments)
{
    struct holding *loan = NULL;
    PyObject *layout = NULL;
    PyObject *meta = NULL;
    PyObject *timeout = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OOO", &loan_type, &loan, &layout, &meta, &timeout) ||
        !to_layout(layout, &loan->message))
        return NULL;
    loan->is_writable = false;
    return send_message(self, &loan->message, loan->session != NULL ? WEIR_KEEP : 0, meta, timeout);
}

static int attempt_end(weir_handle *handle, void *reason, int timeout_ms)
{
    return reason == NULL ? weir_end(handle, timeout_ms) : weir_abort(handle, reason, timeout_ms);
}

static PyObject *sender_end(PyObject *self, PyObject *arguments)
{
    struct call call = { attempt_end, .is_quick = true };
    PyObject *timeout = NULL;
    if (!PyArg_ParseTuple(arguments, "zO", &call.argument, &timeout))
        return NULL;
    return handle_call(self, &call, timeout);
}

static PyMethodDef methods[] = {
    { "send", METHOD(sender_send), METH_FASTCALL | METH_KEYWORDS,
      "send($self, data, meta=None, timeout=None, *, broadcast=False, cuda_stream=None)\n--\n\n"
      "Copies a message into the stream, and returns its position.\n\n"
      "`data` is any buffer, or a list of them for a message of several parts. An array keeps\n"
      "its dtype and shape. `meta` is a dict. It waits only for room: see flush().\n"
      "With `broadcast`, every member of a group gets it, ahead of the messages that follow.\n\n"
      "An array on a GPU is taken through DLPack. With `cuda_stream` its copy is queued there,\n"
      "and not waited for." },
    { "_send_from_gpu", sender_send_from_gpu, METH_VARARGS, NULL },
    { "_loan", sender_loan, METH_VARARGS, NULL },
    { "_send_loan", sender_send_loan, METH_VARARGS, NULL },
    { "_end", sender_end, METH_VARARGS, NULL },
    { 0 },
};

PyTypeObject sender_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
    .tp_name = "weir._weir.Sender",
    .tp_base = &handle_type,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_methods = methods,
};

PyTypeObject loan_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
    .tp_name = "weir._weir.Loan",
    .tp_base = &holding_type,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};
