/*
 * Where a job's first rank says how to reach it: a folder ".weir-ranks-JOB", or a key
 * "weir:ranks:JOB" in Redis. Unless the user has given a secret, the folder holds one, which never
 * goes to Redis.
 */
#pragma once

#include "base/json.h"
#include "base/key.h"
#include "base/path.h"

struct rendezvous {
    char folder[PATH_MAX];
    const char *job;
    struct redisContext *redis; /* NULL where the entry is in the folder */
    bool needs_secret;
    bool has_folder; /* so it is this process's to remove */
    bool has_entry;
};

/* `location` is a folder, "redis://HOST:PORT", or NULL for the current folder. */
int rendezvous_open(struct rendezvous *rendezvous, const char *location, const char *job,
                    bool needs_secret, struct error *err);
/* Removes what this process has put there. */
void rendezvous_close(struct rendezvous *rendezvous);

/* Replaces what an earlier attempt left. `key` gets the new secret, if one is needed. */
int rendezvous_publish(struct rendezvous *rendezvous, const json_t *entry, uint64_t lifetime_ns,
                       struct key *key, struct error *err);
/* Gives NULL while there is none. */
json_t *rendezvous_fetch(struct rendezvous *rendezvous, struct key *key);
