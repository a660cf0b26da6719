/* The receiver pulls one stream, writes it out in order, and confirms what will last. */
#pragma once

#include "client/receiver/setup.h"

struct receiver;

/* It runs on the host's core until that hears its outcome. */
int receiver_start(struct receiver **out, const struct receiver_setup *setup, struct error *err);
/* Finishes the batches in flight. */
void receiver_stop(struct receiver *receiver);
void receiver_destroy(struct receiver *receiver);
