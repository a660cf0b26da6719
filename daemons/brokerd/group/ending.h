/* A group's members hear of its gaps as it passes them, and of its end once that is saved. */
#pragma once

#include "brokerd/group/group.h"

/* Whether the stream has ended, and nothing is left to give out. */
bool group_is_at_end(const struct group *group);
void group_tell_members(struct group *group);
