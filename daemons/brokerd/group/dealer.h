/*
 * The dealer gives a group's messages to its members, one offer to each in turn. What has come back
 * goes before what is new. A suspect goes alone, to a member that is waiting, so that a failure can
 * be laid on it. Ahead of each message goes the broadcast that is in force there.
 */
#pragma once

#include "brokerd/group/group.h"

/* The group's source must be open. With `may_reread` false, nothing that has come back goes out. */
void dealer_pump(struct group *group, bool may_reread, uint64_t *budget);
