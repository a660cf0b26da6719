/*
 * A saver keeps a group's ledger on disk. The floor is a cursor in the superblock, so retention
 * waits for it and a full disk cannot stop it. What is finished above the floor is in a file of the
 * group's own. Either may be older than the other, and a crash costs only work done twice.
 */
#pragma once

#include "brokerd/group/group.h"

/* Takes a group as far as GROUP_SERVING. A new one starts where that member asks. */
int saver_load(struct group *group, const struct hello *hello, struct error *err);
/* Saves what has changed, within a second unless it `is_urgent`. */
void saver_pump(struct group *group, bool is_urgent);
/* Whether all is saved that the disk will take. */
bool saver_is_done(const struct group *group);
void saver_destroy(struct saver *saver);
