/* The sender reads its input into batches, and offers them until all are confirmed. */
#pragma once

#include "client/sender/setup.h"

struct sender;

/* It runs on the host's core until that hears its outcome. */
int sender_start(struct sender **out, const struct sender_setup *setup, struct error *err);
void sender_release(struct sender *sender);
/* Finishes the batches in flight, and leaves the stream open. */
void sender_stop(struct sender *sender);
void sender_destroy(struct sender *sender);
