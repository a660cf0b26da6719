/*
 * The acceptor takes in one core's accepted connections. It turns arrivals into links, and keeps
 * each until its hello has been taken up with link_adopt(). Strangers hold bounded resources.
 */
#pragma once

#include "hop/link.h"

struct acceptor {
    struct core *core;
    const struct pipeline_conf *conf;
    struct stats *stats;
    /* Adopts the link, parts with it, or leaves it to wait until its deadline. */
    void (*on_hello)(struct acceptor *acceptor, struct link *link, const struct hello *hello);
    struct task *wake;       /* deferred when a link that was never adopted has closed */
    struct list links;       /* adopted or not */
    uid_t also_admits;       /* a user, where only its own and root would be; at first root */
    struct keyring *keyring; /* in place of the configuration's, or NULL */
    bool is_shut;
};

/* The caller has set the first five fields. */
void acceptor_open(struct acceptor *acceptor);
void acceptor_receive(struct acceptor *acceptor, struct arrival *arrival);
/* Parts with the strangers, and lets no more in. */
void acceptor_shut(struct acceptor *acceptor, const struct error *why);

/* What a listener needs in order to choose a core. */
uint32_t arrival_stream_hash(const struct arrival *arrival);
