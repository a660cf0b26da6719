/* The YAML of sai3-bench, as the keys of a mix. */
#pragma once

#include "conf/conf.h"

/* Tells it from the Mochi benchmark's by its keys. */
bool sai3_is_in(const char *text);
/* Applies such a file's text, and prints a notice of what differs here. */
int sai3_apply(struct conf *conf, const char *path, const char *text, struct error *err);
