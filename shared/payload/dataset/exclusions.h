/* The patterns of sender.exclude and sender.exclude_file, which mean what they do to rsync. */
#pragma once

#include "base/error.h"

struct exclusion;

/* Adds one to a list, which starts as NULL. Blanks around it do not count. */
int exclusions_add(struct exclusion **list, const char *text, struct error *err);
void exclusions_free(struct exclusion **list);
/* For a path from the dataset's root. The folders above it are not looked at. */
bool exclusions_match(const struct exclusion *list, const char *path, bool is_folder);
