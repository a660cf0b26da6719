/*
 * The authority keeps a cluster's few keys, and changes each only by compare-and-swap. It is etcd,
 * or the simulator's model of it. Keys lie under the cluster's own prefix, and values are text.
 */
#pragma once

#include "reactor/core.h"

#define AUTHORITY_KEY_BYTES 192

/* What a key holds. */
struct authority_entry {
    const char *key;
    const char *value; /* NULL if it does not exist */
    uint64_t revision; /* of its last change; 0 if it does not exist */
};

enum authority_verb {
    AUTHORITY_READ, /* sees every change that was made before it began */
    AUTHORITY_SWAP, /* stores `value`, or with NULL deletes the key, if it is still at `revision` */
};

/* One attempt, which ends within a few seconds. Its owner sets the first six, and keeps it until
 * then. */
struct authority_call {
    enum authority_verb verb;
    char key[AUTHORITY_KEY_BYTES];
    const char *value;
    uint64_t revision;
    struct core *core;
    struct job job; /* only its `done`, which runs on that core, and never inside submit() */

    /* With a code, nothing is known: a swap may have been made, and may even be made later. */
    struct error error;
    bool has_swapped;
    char *found; /* the key's value afterwards, or NULL; the owner frees it */
    uint64_t found_revision;

    void *state; /* the authority's */
};

/* These may run on any thread, one at a time. */
struct authority_watcher {
    /* Gives every key. It comes first, and again whenever changes may have been missed. */
    void (*on_listed)(struct authority_watcher *watcher, const struct authority_entry *entries,
                      size_t count);
    /* Gives changes, in their order, however late. */
    void (*on_changed)(struct authority_watcher *watcher, const struct authority_entry *entries,
                       size_t count);
    /* The authority does not answer. It goes on trying, and on_listed() follows once it does. */
    void (*on_lost)(struct authority_watcher *watcher, const struct error *why);
};

struct authority;

struct authority_ops {
    /* From any core. */
    void (*submit)(struct authority *authority, struct authority_call *call);
    /* Starts the one watch. */
    void (*watch)(struct authority *authority, struct authority_watcher *watcher);
    /* The watcher is not called once this has returned. Every call fails soon, and so do later
     * ones. */
    void (*stop)(struct authority *authority);
};

struct authority {
    const struct authority_ops *ops;
};
