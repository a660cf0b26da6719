/* The folders that an agent keeps to. */
#pragma once

#include "base/path.h"
#include "base/roles.h"
#include "conf/conf.h"

#define ALLOWED_PATHS_MAX 32

/* With no folder every path is allowed: a user's own run goes wherever the user may. */
struct allowed_paths {
    char *folders[ALLOWED_PATHS_MAX];
    size_t count;
};

int allowed_paths_add(struct allowed_paths *allowed, const char *folder, struct error *err);
void allowed_paths_destroy(struct allowed_paths *allowed);

/* Follows links, as far as the path exists. */
int allowed_paths_check(const struct allowed_paths *allowed, const char *path, struct error *err);
/* Every path that a role's daemon would open. */
int allowed_paths_check_role(const struct allowed_paths *allowed, const struct conf *conf,
                             enum role role, struct error *err);
