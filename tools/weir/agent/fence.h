/* The folders that an agent keeps to. */
#pragma once

#include "base/path.h"
#include "base/roles.h"
#include "conf/conf.h"

#define FENCE_FOLDERS_MAX 32

/* With no folder there is no fence: a user's own run goes wherever the user may. */
struct fence {
    char *folders[FENCE_FOLDERS_MAX];
    size_t count;
};

int fence_add(struct fence *fence, const char *folder, struct error *err);
void fence_destroy(struct fence *fence);

/* Follows links, as far as the path exists. */
int fence_check(const struct fence *fence, const char *path, struct error *err);
/* Every path that a role's daemon would open. */
int fence_check_role(const struct fence *fence, const struct conf *conf, enum role role,
                     struct error *err);
