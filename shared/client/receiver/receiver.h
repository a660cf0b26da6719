/* The receiver: pulls one stream, writes it out in order, and confirms what will last. */
#pragma once

#include "daemon/role.h"
#include "hop/rail.h"
#include "payload/output.h"

struct receiver;

struct receiver_setup {
    struct role_host *host;
    struct output *output; /* stays the caller's */
    struct rail_plan broker;
};

struct receiver *receiver_start(const struct receiver_setup *setup);
/* Finishes the batches in flight. */
void receiver_stop(struct receiver *receiver);
void receiver_destroy(struct receiver *receiver);
