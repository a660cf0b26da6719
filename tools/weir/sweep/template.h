/* A template of the Mochi benchmark's parameter search gives a sweep its settings and its axes. */
#pragma once

#include "base/json.h"
#include "conf/conf.h"

/*
 * Applies a YAML file, which may be a template. `searched` is an object, and gains the choices of
 * each key that the template searches.
 */
int template_load(struct conf *conf, json_t *searched, const char *path, struct error *err);
/* Adds an axis for each of those keys that no later file or setting has given a value. */
int template_add_axes(json_t *space, json_t *searched, const struct conf *conf, struct error *err);
