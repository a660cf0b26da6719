/* The direct client is a receiver's own link to the sender, which it pulls over in passthrough. */
#pragma once

#include "client/client.h"
#include "hop/inlet.h"
#include "hop/rail.h"

struct direct_client {
    const struct client_host *host;
    const struct gpu_site *gpu_site;
    unsigned bind_count; /* the NICs that receiver.bind lists */
    struct inlet *inlet;
    struct task *wake;

    struct link *link; /* NULL once it has closed */
    struct rail_plan plan;
    unsigned rail;        /* for the next link to start on */
    unsigned broker_rail; /* that the last link to the broker began on */
    unsigned silences;    /* links that timed out, in a row */
    struct error loss;    /* of the last link */
    bool has_worked;      /* whether that one had opened */
    struct keyring keyring;
    struct id keyed_link; /* the link to the broker that has brought that key, if one has */
};

/* For a FRAME_DIRECT_KEY. Without one, it proves the key of its link to the broker. */
int direct_client_on_key(struct direct_client *direct, const struct link *broker,
                         const struct frame *frame, struct error *err);
/* The caller has set the first four fields. `hello` is the one that the broker got. */
int direct_client_dial(struct direct_client *direct, const struct link *broker, struct hello hello,
                       const struct start *start, struct error *err);
