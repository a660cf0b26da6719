/*
 * The peers of a ZeroMQ socket, as its monitor tells of them. libzmq gives each connection's
 * descriptor, so the kernel can be asked what has really left. The caller serialises all calls.
 */
#pragma once

#include "base/diag.h"
#include "base/error.h"

struct peers {
    void *monitor;
    const char *name; /* of the input or output */
    struct diag_sink *sink;
    struct connection *connections;
    size_t connection_count;
    uint64_t count;      /* that may have finished their handshake */
    uint64_t departures; /* of those, so far */
    bool has_warned;
};

/* Before the socket binds or connects. It needs destroying either way, after the socket. */
int peers_init(struct peers *peers, void *context, void *socket, const char *name,
               struct error *err);
void peers_destroy(struct peers *peers);

/* Takes in what has happened. Any thread may call it, libzmq's own too. */
void peers_update(struct peers *peers);

/* Whether each connection has room for more, or with `needs_empty`, its far end has everything. */
bool peers_have_taken(const struct peers *peers, bool needs_empty);
/* Whether one has closed on bytes that it had not read. It shows only until libzmq has noticed. */
bool peers_have_dropped(const struct peers *peers);

/* Breaks every connection. The I/O thread must be held, or a descriptor might be another's. */
void peers_cut(struct peers *peers);
/* Whether libzmq has yet to let go of one of those. */
bool peers_are_being_cut(const struct peers *peers);
