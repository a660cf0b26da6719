/*
 * A holding is a Python buffer over one loan or received message. Every array and memoryview of it
 * refers to the holding, which gives the memory back only when the last of them has gone.
 */
#pragma once

#include "python/extension/session.h"

/* From this size on, a copy is worth letting other threads run. */
#define LARGE_COPY_BYTES ((size_t)64 * 1024)

struct holding {
    PyObject base;
    struct weir_message message;
    struct session *session; /* whose memory it is, or NULL */
    void *own_memory;        /* otherwise */
    uint64_t fork_count;
    bool is_writable;
};

extern PyTypeObject holding_type;

/* Makes it a user of the session, whose memory its message has. */
void holding_keep(struct holding *holding, struct session *session);
/* Gives it aligned memory of its own. Returns false with an exception set. */
bool holding_allocate(struct holding *holding, size_t bytes);

/*
 * On shm a child shares the pools, and would see a buffer change if the parent let it be reused. So
 * what is held at a fork is never released.
 */
void holding_note_fork(void);
