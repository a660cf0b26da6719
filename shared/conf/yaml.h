/* A YAML document of nested mappings, as a list of dotted keys with their values. */
#pragma once

#include "base/error.h"

struct yaml_entry {
    const char *key;
    const char *value; /* a list's items have commas between them */
    unsigned line;
    unsigned count; /* of a list's items; 1 for any other value */
};

typedef int yaml_visitor_fn(const struct yaml_entry *entry, void *context, struct error *err);

/*
 * Visits every key that has a value; those that `<<` merges in come first. Each error, the
 * visitor's too, is given the file and the line.
 */
int yaml_each_entry(const char *path, const char *text, yaml_visitor_fn *visit, void *context,
                    struct error *err);
/* The same where a list may hold mappings, whose keys are then such as "list.0.key". */
int yaml_each_nested_entry(const char *path, const char *text, yaml_visitor_fn *visit,
                           void *context, struct error *err);
