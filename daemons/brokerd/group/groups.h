/* Runs a stream's groups. One is in memory from its first member's admission until all is saved. */
#pragma once

#include "brokerd/group/group.h"

#define MEMBERS_MAX 1024 /* of all of a stream's groups */

void groups_init(struct groups *groups, struct queue *queue, const struct feed_events *events,
                 void *owner);
int groups_add_member(struct groups *groups, struct link *link, struct error *err);
void groups_pump(struct groups *groups);

/* The one of that name if it is in memory, or NULL. */
const struct group *groups_find(const struct groups *groups, const char *name);
/* Those of that group that still have their link; with NULL, of any. */
uint32_t groups_count_members(const struct groups *groups, const char *name);
uint32_t groups_count_served(const struct groups *groups);

void groups_tell(const struct groups *groups, const char *news);
/* As feeds_rest(). */
bool groups_rest(struct groups *groups);
/* For a queue that is to close. Returns whether all have let go of it. Members keep their links. */
bool groups_let_go(struct groups *groups);
/* Sends all members away. Returns whether the groups have no memory left. */
bool groups_send_away(struct groups *groups, const struct error *why);

static inline bool groups_are_idle(const struct groups *groups)
{
    return list_is_empty(&groups->list) && groups->chore.kind == CHORE_NONE;
}
