/*
 * Parking copies a message that keeps failing aside, and takes it out of the ledger only once that
 * copy is durable. The aside alone says that a message is parked, or that an operator wants it
 * tried again, so no crash can leave the ledger and the asides at odds.
 */
#pragma once

#include "brokerd/group/group.h"

/* A group that has parked this many stops, since its members seem to fail at everything. */
#define PARKED_MAX 4096

/* Returns whether it waits for the source to read a message. With no `budget` it reads none. */
bool parking_pump(struct group *group, uint64_t *budget);
/* A member has finished a retried message. */
void parking_on_finished(struct group *group, uint64_t position);
/* Whether nothing is under way, or could be. */
bool parking_is_done(const struct group *group);
void parking_destroy(struct parking *parking);
