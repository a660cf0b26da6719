/*
 * These functions derive TLS's pre-shared key, and the identity that names it, from the shared key.
 * The identity travels before anything can be authenticated. It has a checksum, so that a listener
 * can tell a key that it lacks, which is final, from an identity that was altered on its way.
 */
#pragma once

#include "base/keyring.h"
#include "transport/psk.h"

/* Sets the identity and the secret. Returns false when memory has run out. */
bool identity_derive(struct psk *psk, const struct key *key);
/* Does so for the key with that identity. Gives -ENOKEY, -EBADMSG for an altered one, or -ENOMEM.
 */
int identity_find(struct psk *psk, struct keyring *keyring, const char *identity);
