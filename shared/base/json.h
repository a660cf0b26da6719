/* What Weir's tools need beside Jansson. */
#pragma once

#include <jansson.h>

#include "base/util.h"

/* Follows a path such as "broker.syncs". Gives NULL where it leads nowhere. */
json_t *json_find(const json_t *value, const char *path);

/* Each gives nothing, as "" or 0, for a value that is missing or of another type. */
const char *json_find_text(const json_t *value, const char *path);
double json_find_number(const json_t *value, const char *path);
uint64_t json_find_count(const json_t *value, const char *path);

static inline json_t *json_count(uint64_t value)
{
    return json_integer((json_int_t)value);
}

/* Moves the members of `more` into an object. */
void json_merge(json_t *object, json_t *more);

/* A string of text that may not be UTF-8, in which case `text` loses its other bytes. */
json_t *json_readable(char *text);

#define JSON_EACH(item, array)                                                           \
    for (size_t item##_index = 0; item##_index < json_array_size(array); item##_index++) \
        for (json_t *item = json_array_get(array, item##_index); item != NULL; item = NULL)
