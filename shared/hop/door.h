/*
 * Where one core's accepted connections come in. The door turns arrivals into links, and keeps
 * each until its hello has been taken up with link_adopt(). Strangers hold bounded resources.
 */
#pragma once

#include "hop/link.h"

struct door {
    struct core *core;
    const struct pipeline_conf *conf;
    struct stats *stats;
    /* Adopts the link, parts with it, or leaves it to wait until its deadline. */
    void (*on_hello)(struct door *door, struct link *link, const struct hello *hello);
    struct task *wake; /* deferred when a link that was never adopted has closed */
    struct list links; /* adopted or not */
    uid_t also_admits; /* a user, where only its own and root would be; at first root */
    bool is_shut;
};

/* The caller has set the first five fields. */
void door_open(struct door *door);
void door_receive(struct door *door, struct arrival *arrival);
/* Parts with the strangers, and lets no more in. */
void door_shut(struct door *door, const struct error *why);

/* What a listener needs in order to choose a core. */
uint32_t arrival_stream_hash(const struct arrival *arrival);
