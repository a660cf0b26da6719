/* A handle is what senders, receivers and requests have in common: opening, waiting and closing. */
#pragma once

#include "python/extension/session.h"

struct handle {
    PyObject base;
    struct session *session;       /* NULL before it is opened, and once it is freed */
    struct weir_progress progress; /* as last read, which stays when it is freed */
    uint64_t number;               /* no other handle of this process has it */
};

extern PyTypeObject handle_type;

/* As session_call(), for a method that returns None. */
PyObject *handle_call(PyObject *self, const struct call *call, PyObject *timeout);
