/* The peers that were lately told to wait. Each comes back twice a second, and is logged once. */
#pragma once

#include "hop/link.h"

#define WAITERS_MAX 256

struct waiters {
    struct waiter {
        struct id instance;
        uint64_t until_ns;
    } items[WAITERS_MAX];
};

/* For a link that has ended in an error. Returns whether that is worth logging. */
bool waiters_note(struct waiters *waiters, const struct link *link);
bool waiters_include(const struct waiters *waiters, const struct link *link);
