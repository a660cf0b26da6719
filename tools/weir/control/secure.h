/* Control connections between hosts: TLS 1.3, with a shared key in place of certificates. */
#pragma once

#include "base/address.h"
#include "base/key.h"
#include "weir/control/control.h"

#define AGENT_PORT 7471

/* Only ends with the same key and job understand one another. Agents have the job "". */
SSL_CTX *secure_create(const struct key *key, const char *job);
void secure_destroy(SSL_CTX *context);

/* Takes "host", "host:port", "[::1]:port" or "::1", and resolves it. */
int secure_address(struct address *address, const char *text, struct error *err);

/* Returns a socket or -errno. A port of 0 is replaced by the real one. */
int secure_listen(struct address *address, struct error *err);
/* Returns whether there was a caller. */
bool secure_accept(struct control *control, SSL_CTX *context, int listener);
/* A failure shows as a broken connection. */
void secure_dial(struct control *control, SSL_CTX *context, const struct address *address);

/* The address of its own end or of the other. */
struct address secure_end(const struct control *control, bool is_own);
