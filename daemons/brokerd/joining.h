/*
 * This is how a broker's process joins its cluster: under which name and addresses, and with the
 * real etcd. Nothing here does anything for a broker that stands alone.
 */
#pragma once

#include "brokerd/cluster/directory.h"
#include "brokerd/store/log_folders.h"
#include "hop/endpoint.h"

struct joining {
    char name[NAME_BYTES];
    const struct endpoint_list *listened;
    struct endpoint_list advertised; /* a port of 0 stands for the listener's */
    bool hides_loopback; /* which would lead a caller on another host to its own broker */
    bool encrypts;
    const struct log_folders *folders;
    uint64_t identity;
    struct authority *authority;
    struct directory *directory;
};

/* Checks the keys of a cluster. It keeps `listened`, and does not touch etcd. */
int joining_check(struct joining *joining, const struct conf *conf,
                  const struct endpoint_list *listened, struct error *err);
/* Makes the directory, before any core's broker starts. */
int joining_prepare(struct joining *joining, const struct conf *conf,
                    const struct log_folders *folders, struct error *err);
/* On the first core, once it listens. */
void joining_start(struct joining *joining, struct listener *const listeners[]);
/* Once the cores have ended. */
void joining_destroy(struct joining *joining);
