#include "base/keyring.h"

#include <openssl/crypto.h>

const struct key *key_set_find(const struct key_set *set, const struct key *key)
{
    for (unsigned i = 0; i < set->count; i++)
        if (key_equal(&set->keys[i], key))
            return &set->keys[i];
    return NULL;
}

void keyring_init(struct keyring *ring, const struct key_set *set)
{
    *ring = (struct keyring){ .lock = PTHREAD_MUTEX_INITIALIZER, .set = *set };
}

void keyring_destroy(struct keyring *ring)
{
    OPENSSL_cleanse(&ring->set, sizeof(ring->set));
}

void keyring_replace(struct keyring *ring, const struct key_set *set)
{
    pthread_mutex_lock(&ring->lock);
    ring->set = *set;
    pthread_mutex_unlock(&ring->lock);
}

struct key_set keyring_keys(struct keyring *ring)
{
    struct key_set set = { 0 };
    if (ring != NULL) {
        pthread_mutex_lock(&ring->lock);
        set = ring->set;
        pthread_mutex_unlock(&ring->lock);
    }
    return set;
}

struct key keyring_first(struct keyring *ring)
{
    return keyring_keys(ring).keys[0];
}
