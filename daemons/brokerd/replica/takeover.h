/* These change the record of a stream that has no primary at work. Each is called in every turn. */
#pragma once

#include "brokerd/replica/replica.h"

/* Places a new stream, on the least loaded brokers. */
void takeover_place(struct replica *replica);
/* Makes a record for a log that has never been in a cluster. */
void takeover_adopt(struct replica *replica);
/* Makes this in-sync replica the primary, in place of one that is down. */
void takeover_promote(struct replica *replica);
/* Says why nobody can. */
void takeover_wait(struct replica *replica);
/* For an operator: makes this replica the primary, and the only one in sync. */
int takeover_force(struct replica *replica, struct error *err);
