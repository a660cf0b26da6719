/*
 * A keyring holds the keys that are valid at present. Any thread may read it while another replaces
 * them, so a reader takes a copy. A caller proves the first key, and a listener accepts any.
 */
#pragma once

#include <pthread.h>

#include "base/key.h"

#define KEYS_MAX 16

struct key_set {
    struct key keys[KEYS_MAX];
    unsigned count;
};

/* The set's own entry for that secret, or NULL. */
const struct key *key_set_find(const struct key_set *set, const struct key *key);

struct keyring {
    pthread_mutex_t lock;
    struct key_set set;
    _Atomic bool was_accepted; /* a listener has welcomed some caller that used this ring */
};

void keyring_init(struct keyring *ring, const struct key_set *set);
/* Wipes the keys. */
void keyring_destroy(struct keyring *ring);
void keyring_replace(struct keyring *ring, const struct key_set *set);

/* For these two, NULL is a ring with no key. */
struct key_set keyring_keys(struct keyring *ring);
struct key keyring_first(struct keyring *ring);
