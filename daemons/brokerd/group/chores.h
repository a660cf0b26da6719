/* Chores are what operators have done to a group: to retry what it has parked, or to forget it. */
#pragma once

#include "brokerd/group/group.h"

/*
 * Returns the chore's number, or 0 while another is under way. A group that is to be forgotten must
 * not be in memory.
 */
uint64_t chore_start(struct groups *groups, enum chore_kind kind, const char *group);
void chore_pump(struct groups *groups);
/* Returns 1 once that chore is over, or its error. */
int chore_result(const struct groups *groups, uint64_t number, struct error *err);
