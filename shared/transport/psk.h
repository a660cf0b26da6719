/*
 * This sets up TLS 1.3 with a pre-shared key in place of certificates, for the tls transport and
 * for agents. Each connection also makes an ephemeral key exchange, so a key that leaks later does
 * not open what was recorded. There are no tickets, and so there is no early data.
 */
#pragma once

#include "base/key.h"
#include "transport/libssl.h"

#define PSK_IDENTITY_BYTES 64

struct psk {
    char identity[PSK_IDENTITY_BYTES]; /* what a caller names the secret by, in the clear */
    struct proof secret;
    /* A listener with several keys sets `secret` here, or returns false. May be NULL. */
    bool (*choose)(struct psk *psk, const char *identity);
};

/* Loads libssl too. It leaves the thread's queue of OpenSSL errors as it was. */
int psk_create_context(SSL_CTX **out, struct error *err);
/* One end of a connection, which `psk` must outlast. Gives NULL when memory has run out. */
SSL *psk_create_end(SSL_CTX *context, struct psk *psk, bool dials);
