/* A sender's setup is worked out from the configuration before it starts, and that may block. */
#pragma once

#include "client/client.h"
#include "client/destination.h"
#include "hop/endpoint.h"
#include "payload/input.h"

struct sender_setup {
    struct client_host host;
    struct input *input; /* stays the caller's */
    bool is_held;        /* it gets ready, and offers nothing until sender_release() */
    struct destination broker;
    /*
     * Where receivers pull from in passthrough; with none, a free port that faces the broker. One
     * that is unresolved stands for a free port on its rail, wherever that leads at the time.
     */
    struct endpoint_list direct_addresses;
};

extern const struct destination_keys sender_destination_keys;

/*
 * Sets `broker` and `direct_addresses`, and checks that the host can run such a sender. With
 * `is_real` false it touches no device, and every name must resolve.
 */
int sender_setup_read(struct sender_setup *setup, const struct conf *conf, bool is_real,
                      struct error *err);

/* What its transports want of the memory that they send from. */
enum sharing sender_setup_sharing(const struct sender_setup *setup);
/* The transport by which its peers could map its memory, or NULL. */
const struct transport *sender_setup_mapper(const struct sender_setup *setup);
/* Refuses pools of so many bytes, if its links could not pin them. */
int sender_setup_check_locked(const struct sender_setup *setup, const struct conf *conf,
                              uint64_t pool_bytes, struct error *err);

struct needs sender_needs(const struct conf *conf, const struct transport *transport,
                          unsigned rails);
