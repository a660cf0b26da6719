#include "transport/tls/identity.h"

#include <string.h>

#include "base/checksum.h"

#define SECRET_LABEL "weir tls secret"
#define IDENTITY_LABEL "weir tls identity"
#define PREFIX "weir-"
#define FINGERPRINT_BYTES ((size_t)16)
#define SUMMED_BYTES (sizeof(PREFIX) - 1 + 2 * FINGERPRINT_BYTES)

/* Keeps the prefix and the fingerprint of `start`, and adds their checksum. */
static void add_checksum(char identity[PSK_IDENTITY_BYTES], const char *start)
{
    text_format(identity, PSK_IDENTITY_BYTES, "%.*s-%08" PRIx32, (int)SUMMED_BYTES, start,
                checksum_extend(0, start, strnlen(start, SUMMED_BYTES)));
}

bool identity_derive(struct psk *psk, const struct key *key)
{
    char start[PSK_IDENTITY_BYTES] = PREFIX;
    struct proof fingerprint;
    if (key_prove(key, IDENTITY_LABEL, strlen(IDENTITY_LABEL), &fingerprint) == NULL)
        return false;
    for (size_t i = 0; i < FINGERPRINT_BYTES; i++)
        text_append(start, sizeof(start), "%02x", fingerprint.bytes[i]);
    add_checksum(psk->identity, start);
    return key_prove(key, SECRET_LABEL, strlen(SECRET_LABEL), &psk->secret) != NULL;
}

int identity_find(struct psk *psk, struct keyring *keyring, const char *identity)
{
    char sound[PSK_IDENTITY_BYTES];
    add_checksum(sound, identity);
    if (strcmp(sound, identity) != 0)
        return -EBADMSG;
    const struct key_set valid = keyring_keys(keyring);
    for (unsigned i = 0; i < valid.count; i++) {
        if (!identity_derive(psk, &valid.keys[i]))
            return -ENOMEM;
        if (strcmp(psk->identity, identity) == 0)
            return 0;
    }
    return -ENOKEY;
}
