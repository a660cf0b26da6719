/*
 * An input or an output names a ZeroMQ socket as zmq+TYPE:ENDPOINT, with an "@" before an endpoint
 * that it binds. This file reads and checks such names, and needs no libzmq.
 */
#pragma once

#include "conf/conf.h"

enum zeromq_type {
    ZEROMQ_PULL,
    ZEROMQ_SUB,
    ZEROMQ_PUSH,
    ZEROMQ_PUB,
};

struct zeromq_name {
    enum zeromq_type type;
    bool binds;
    const char *endpoint;   /* as libzmq takes it; it points into the text */
    const char *path;       /* of ipc; NULL for tcp */
    struct address address; /* of tcp */
};

/* Whether a value is meant as one, however mistyped. */
bool zeromq_is_named(const char *text);
int zeromq_parse(struct zeromq_name *name, const char *text, bool is_input, struct error *err);

/* Checks that this host may bind what the name binds, if anything. It changes nothing. */
int zeromq_check_bind(const char *text, bool is_input, const struct conf *conf, struct error *err);
/* Fails if a value names a ZeroMQ peer whose host does not resolve just now. */
int zeromq_check_host(const char *text, bool is_input, struct error *err);
