/* This file counts a session's users, and waits in slices so that signals are handled. */
#include "python/extension/session.h"

#include <math.h>

#include "base/clock.h"

/* Python's signal handlers run only between two slices. */
#define SLICE_MS 50

struct session *session_open(const struct weir_options *options)
{
    struct session *session = PyMem_Calloc(1, sizeof(*session));
    if (session == NULL) {
        PyErr_NoMemory();
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int result = weir_open(&session->handle, options, 0);
    PyEval_RestoreThread(thread);
    if (result == WEIR_OK)
        return session_use(session);
    raise_last_error();
    PyMem_Free(session);
    return NULL;
}

struct session *session_use(struct session *session)
{
    session->users++;
    return session;
}

void session_leave(struct session *session)
{
    if (--session->users > 0)
        return;
    PyThreadState *thread = PyEval_SaveThread();
    weir_close(session->handle, 0);
    PyEval_RestoreThread(thread);
    PyMem_Free(session);
}

bool session_check_open(const struct session *session)
{
    if (session != NULL && !session->is_closed)
        return true;
    raise_result(RESULT_CLOSED, WEIR_NOT_STORED, "the handle is closed; open another");
    return false;
}

static bool parse_timeout(PyObject *timeout, double *timeout_ms)
{
    *timeout_ms = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout) * 1000;
    if (*timeout_ms >= 0)
        return true;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "a timeout is None, or seconds from 0 up");
    return false;
}

static bool may_go_on(const struct session *session, const struct call *call)
{
    return PyErr_CheckSignals() == 0 && (call->is_stopping || session_check_open(session));
}

static int wait_in_slices(struct session *session, const struct call *call, double timeout_ms)
{
    uint64_t start_ns = clock_now_ns();
    for (double left_ms = timeout_ms;;) {
        int slice_ms = left_ms < SLICE_MS ? (int)ceil(left_ms) : SLICE_MS;
        PyThreadState *thread = PyEval_SaveThread();
        int result = call->attempt(session->handle, call->argument, slice_ms);
        PyEval_RestoreThread(thread);
        left_ms = timeout_ms - (double)(clock_now_ns() - start_ns) / MILLISECOND;
        if (result != WEIR_TIMEOUT || left_ms <= 0)
            return result;
        if (!may_go_on(session, call))
            return CALL_RAISED;
    }
}

static int make_call(struct session *session, const struct call *call, PyObject *timeout)
{
    double timeout_ms = 0;
    if (!parse_timeout(timeout, &timeout_ms) || !may_go_on(session, call))
        return CALL_RAISED;
    int result = call->is_quick ? call->attempt(session->handle, call->argument, 0) : WEIR_TIMEOUT;
    if (result == WEIR_TIMEOUT && (timeout_ms > 0 || !call->is_quick))
        result = wait_in_slices(session, call, timeout_ms);
    if (result == WEIR_OK || result == CALL_RAISED)
        return result;
    /* Whatever the library says of a handle that another thread has closed, that is the cause. */
    if (!call->is_stopping && !session_check_open(session))
        return CALL_RAISED;
    if (result == call->expected)
        return result;
    raise_result(result, weir_last_error()->fate, weir_last_error()->text);
    return CALL_RAISED;
}

int session_call(struct session *session, const struct call *call, PyObject *timeout)
{
    if (session == NULL) {
        session_check_open(session);
        return CALL_RAISED;
    }
    int result = make_call(session_use(session), call, timeout);
    session_leave(session);
    return result;
}
