/* The YAML files of the Mochi streaming pipeline benchmark, which Weir takes as they are. */
#pragma once

#include "conf/conf.h"

/* Whether a file's name ends in .yaml or .yml. */
bool mochi_is_named(const char *path);
/* Applies such a file's text, and prints one notice of what differs here. */
int mochi_apply(struct conf *conf, const char *path, const char *text, struct error *err);
