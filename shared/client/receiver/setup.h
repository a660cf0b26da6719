/* A receiver's setup is worked out from the configuration before it starts, and that may block. */
#pragma once

#include "client/client.h"
#include "client/destination.h"
#include "hop/endpoint.h"
#include "payload/output.h"

struct receiver_setup {
    struct client_host host;
    struct output *output; /* stays the caller's */
    bool is_anonymous;     /* its name is made up, so it leaves no cursor */
    /* Its output is given the stream from the start, and is never closed before the end. */
    bool is_indivisible;
    struct destination broker;
};

extern const struct destination_keys receiver_destination_keys;

/*
 * Sets `broker`, and checks that the host can run such a receiver. With `is_real` false it touches
 * no device, and every name must resolve.
 */
int receiver_setup_read(struct receiver_setup *setup, const struct conf *conf, bool is_real,
                        struct error *err);

struct needs receiver_needs(const struct conf *conf, const struct transport *transport,
                            unsigned rails);
