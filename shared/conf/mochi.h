/* The YAML files of the Mochi streaming pipeline benchmark, which Weir takes as they are. */
#pragma once

#include "conf/conf.h"

/* Whether a file's name ends in .yaml or .yml. */
bool mochi_is_named(const char *path);
/* Applies such a file's text, and prints one notice of what differs here. */
int mochi_apply(struct conf *conf, const char *path, const char *text, struct error *err);

/* A template of its parameter search has _range, _ordinal or _categorical in place of a value. */
bool mochi_is_searched(const char *key);
/* As mochi_apply(), but passes over those. */
int mochi_apply_constants(struct conf *conf, const char *path, const char *text, struct error *err);
/* Sets what one of the benchmark's keys stands for here, which may be nothing. */
int mochi_set(struct conf *conf, const char *key, const char *value, struct error *err);
