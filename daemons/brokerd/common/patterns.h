/*
 * This table holds the patterns that receivers follow. Each gives its receiver a cursor in every
 * stream that matches. All cores share it, off the data path.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/name.h"

#define PATTERNS_MAX 128

struct pattern {
    char receiver[NAME_BYTES];
    char text[NAME_BYTES];
};

struct pattern_list {
    struct pattern items[PATTERNS_MAX];
    unsigned count;
};

struct patterns {
    pthread_mutex_t lock;
    atomic_uint additions;
    struct pattern_list list;
    pthread_mutex_t files_lock; /* held while their files are written */
};

#define PATTERNS_INITIALIZER                                                       \
    {                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .files_lock = PTHREAD_MUTEX_INITIALIZER \
    }

struct pattern pattern_make(const char *receiver, const char *text);
/* Reads RECEIVER+PATTERN, as a file or a key is named. */
bool pattern_parse(struct pattern *pattern, const char *name);
bool pattern_equal(const struct pattern *one, const struct pattern *other);

/* Both do nothing where the table is that way already. */
int patterns_add(struct patterns *patterns, const struct pattern *pattern, struct error *err);
void patterns_drop(struct patterns *patterns, const struct pattern *pattern);

bool patterns_include(struct patterns *patterns, const struct pattern *pattern);
void patterns_copy(struct patterns *patterns, struct pattern_list *copy);
/* Finds a pattern by which the receiver follows the stream. */
bool patterns_find(struct patterns *patterns, const char *receiver, const char *stream,
                   struct pattern *found);
