/*
 * A run's own etcd and its brokers all show one certificate, and trust no other. It is made for the
 * run, and signs itself.
 */
#pragma once

#include "base/json.h"
#include "base/path.h"

/* Where a host keeps them. Both are empty if it has none. */
struct credentials {
    char certificate[PATH_MAX];
    char key[PATH_MAX];
};

/* { "certificate", "key" } in PEM, for a server at that IP address; or NULL and an error. */
json_t *credentials_invent(const char *host, struct error *err);
/* Writes such a pair to files that only this user can read. */
int credentials_save(struct credentials *credentials, const json_t *pair, struct error *err);
void credentials_remove(struct credentials *credentials);
