/* This file receives messages, acknowledges or rejects them, and seeks. */
#include "python/extension/receiver.h"

#include <structmember.h>

#include "python/extension/handle.h"

#define COPY_PAUSE_US 200

struct receiver {
    struct handle handle;
    char auto_ack;    /* a bool, as structmember.h wants it */
    bool owes_ack;    /* it has given a message that the next request acknowledges */
    bool has_dropped; /* a message was lost for lack of memory, so no later one may follow */
};

/* Python never keeps the last buffer. If that is held, another thread is copying it out. */
static int attempt_receive(weir_handle *handle, void *message, int timeout_ms)
{
    int result = weir_receive(handle, message, timeout_ms);
    if (result != WEIR_NO_BUFFER)
        return result;
    if (timeout_ms > 0)
        usleep(COPY_PAUSE_US);
    return WEIR_TIMEOUT;
}

static bool settle_last(struct receiver *receiver, struct session *session)
{
    if (receiver->has_dropped) {
        raise_result(WEIR_NO_MEMORY, WEIR_NOT_STORED,
                     "there was no memory to copy a message; seek, or open another receiver");
        return false;
    }
    if (receiver->owes_ack && weir_acknowledge(session->handle, NULL) < 0) {
        raise_last_error();
        return false;
    }
    receiver->owes_ack = false;
    return true;
}

static bool fill_message(struct receiver *receiver, struct session *session,
                         struct message *message, PyObject *timeout, int expected)
{
    struct call call = { attempt_receive, &message->holding.message, .is_quick = true,
                         .expected = expected };
    if (!settle_last(receiver, session) || session_call(session, &call, timeout) != WEIR_OK)
        return false;
    if (!message_take(message, session)) {
        receiver->has_dropped = true;
        return false;
    }
    message->handle_number = receiver->handle.number;
    receiver->owes_ack = receiver->auto_ack;
    return true;
}

/* After the expected failure it returns NULL with no exception set, as an iterator ends. */
static PyObject *receive(PyObject *self, PyObject *timeout, int expected)
{
    struct receiver *receiver = (struct receiver *)self;
    /* It is made first, so that a lack of memory here loses nothing. */
    PyObject *message = hooks.message_type->tp_alloc(hooks.message_type, 0);
    struct session *session = receiver->handle.session;
    if (message == NULL || !session_check_open(session)) {
        Py_XDECREF(message);
        return NULL;
    }
    if (!fill_message(receiver, session_use(session), (struct message *)message, timeout, expected))
        Py_CLEAR(message);
    session_leave(session);
    return message;
}

static PyObject *receiver_next(PyObject *self)
{
    return receive(self, Py_None, WEIR_END);
}

static PyObject *receiver_receive(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                  PyObject *keywords)
{
    static const char *const names[] = { "timeout", NULL };
    PyObject *timeout = NULL;
    if (!parse_arguments(names, 0, arguments, count, keywords, &timeout))
        return NULL;
    return receive(self, timeout, WEIR_OK);
}

static bool check_own(const struct receiver *receiver, PyObject *given)
{
    if (PyObject_TypeCheck(given, &message_type) &&
        ((struct message *)given)->handle_number == receiver->handle.number)
        return true;
    raise_result(WEIR_MISUSE, WEIR_NOT_STORED, "that is no message of this receiver");
    return false;
}

static PyObject *receiver_acknowledge(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                      PyObject *keywords)
{
    static const char *const names[] = { "message", NULL };
    const struct receiver *receiver = (struct receiver *)self;
    PyObject *given = NULL;
    if (!parse_arguments(names, 0, arguments, count, keywords, &given) ||
        !session_check_open(receiver->handle.session))
        return NULL;
    const struct message *message = given != Py_None ? (struct message *)given : NULL;
    if (message != NULL && !check_own(receiver, given))
        return NULL;
    if (message == NULL && receiver->has_dropped)
        return raise_result(WEIR_MISUSE, WEIR_NOT_STORED,
                            "the last message was never given; name the one to acknowledge");
    if (weir_acknowledge(receiver->handle.session->handle,
                         message != NULL ? &message->holding.message : NULL) < 0)
        return raise_last_error();
    Py_RETURN_NONE;
}

static PyObject *receiver_reject(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                                 PyObject *keywords)
{
    static const char *const names[] = { "message", NULL };
    const struct receiver *receiver = (struct receiver *)self;
    PyObject *given = NULL;
    if (!parse_arguments(names, 1, arguments, count, keywords, &given) ||
        !session_check_open(receiver->handle.session) || !check_own(receiver, given))
        return NULL;
    if (weir_reject(receiver->handle.session->handle, &((struct holding *)given)->message) < 0)
        return raise_last_error();
    Py_RETURN_NONE;
}

static PyObject *receiver_extend(PyObject *self, PyObject *unused)
{
    const struct receiver *receiver = (struct receiver *)self;
    if (!session_check_open(receiver->handle.session))
        return NULL;
    if (weir_extend(receiver->handle.session->handle) < 0)
        return raise_last_error();
    Py_RETURN_NONE;
}

static PyObject *receiver_seek(PyObject *self, PyObject *arguments)
{
    struct receiver *receiver = (struct receiver *)self;
    const char *from = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &from) || !session_check_open(receiver->handle.session))
        return NULL;
    if (weir_seek(receiver->handle.session->handle, from) < 0)
        return raise_last_error();
    receiver->owes_ack = false;
    receiver->has_dropped = false;
    Py_RETURN_NONE;
}

struct copying {
    const struct weir_message *message;
    void *memory;
    Py_ssize_t bytes;
    void *cuda_stream;
};

static int attempt_copy(weir_handle *handle, void *argument, int timeout_ms)
{
    const struct copying *copying = argument;
    return weir_copy_to_gpu(handle, copying->message, copying->memory, (size_t)copying->bytes,
                            copying->cuda_stream);
}

static PyObject *receiver_copy_to_gpu(PyObject *self, PyObject *arguments)
{
    struct copying copying = { 0 };
    PyObject *given = NULL;
    if (!PyArg_ParseTuple(arguments, "OO&nO&", &given, to_pointer, &copying.memory, &copying.bytes,
                          to_pointer, &copying.cuda_stream) ||
        !check_own((struct receiver *)self, given))
        return NULL;
    copying.message = &((struct holding *)given)->message;
    return handle_call(self, &(struct call){ attempt_copy, .argument = &copying }, Py_None);
}

static PyMethodDef methods[] = {
    { "receive", METHOD(receiver_receive), METH_FASTCALL | METH_KEYWORDS,
      "receive($self, timeout=None)\n--\n\n"
      "Returns the next message. With auto_ack, asking for it acknowledges the last.\n\n"
      "At the end it raises EndOfStream, or Incomplete after a gap or an abort." },
    { "acknowledge", METHOD(receiver_acknowledge), METH_FASTCALL | METH_KEYWORDS,
      "acknowledge($self, message=None)\n--\n\n"
      "Says that the program is done with a message and all before it, or with all so far." },
    { "reject", METHOD(receiver_reject), METH_FASTCALL | METH_KEYWORDS,
      "reject($self, message)\n--\n\n"
      "Gives a message back to the group, which tries it again, and in the end parks it." },
    { "extend", receiver_extend, METH_NOARGS,
      "extend($self)\n--\n\nStarts receiver.lease_timeout anew, for all that this member holds." },
    { "_copy_to_gpu", receiver_copy_to_gpu, METH_VARARGS, NULL },
    { "_seek", receiver_seek, METH_VARARGS, NULL },
    { 0 },
};

static PyMemberDef members[] = {
    { "_auto_ack", T_BOOL, offsetof(struct receiver, auto_ack), 0, NULL },
    { 0 },
};

PyTypeObject receiver_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
    .tp_name = "weir._weir.Receiver",
    .tp_base = &handle_type,
    .tp_basicsize = sizeof(struct receiver),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = receiver_next,
    .tp_methods = methods,
    .tp_members = members,
};
