/*
 * A session is the library's handle with a count of its users: the Python handle until it is
 * closed, each call in progress, and each buffer that Python can reach. The last one closes it, so
 * no memory is unmapped while it is referenced.
 */
#pragma once

#include "python/extension/module.h"

struct session {
    weir_handle *handle;
    size_t users;
    bool is_closed; /* it takes no more calls, but for the one that stops it */
};

/* The caller is its one user. Returns NULL with an exception set. */
struct session *session_open(const struct weir_options *options);
struct session *session_use(struct session *session);
void session_leave(struct session *session);

/* Takes NULL too. Returns false with an exception set. */
bool session_check_open(const struct session *session);

/* One call of the library that can wait. */
struct call {
    /* It may run without the GIL. */
    int (*attempt)(weir_handle *handle, void *argument, int timeout_ms);
    void *argument;
    bool is_quick;    /* with a timeout of 0, it takes less time than handing over the GIL */
    bool is_stopping; /* it goes on once the session is closed */
    int expected;     /* a failure that is returned, and not raised */
};

#define CALL_RAISED 1

/*
 * Makes the call, for up to `timeout`, which is seconds or None. Other threads and signal handlers
 * run meanwhile, and may close the session, so a caller that needs it afterwards must be a user.
 * Returns WEIR_OK, the expected failure, or CALL_RAISED.
 */
int session_call(struct session *session, const struct call *call, PyObject *timeout);
