/* A real etcd, as a child of a test. Its data is under "etcd", and it keeps its ports for good. */
#pragma once

#include "support/process.h"

struct etcd_server {
    /* The test may set these two before the start. */
    const char *host; /* an address of this host; NULL for loopback */
    bool has_tls;     /* it then admits only clients with the certificate that it makes */

    struct process *process;
    char url[64];
    char settings[256]; /* that lead a broker or "weir cluster" to it */

    char peer_url[64];
    char members[256];
    unsigned index;
};

/* Starts an empty etcd of that many members, and waits until all of them serve. */
void etcd_servers_start(struct etcd_server *servers, unsigned count);
void etcd_server_kill(struct etcd_server *server);
/* Starts it again with the data that it has, once its process has exited. */
void etcd_server_revive(struct etcd_server *server);

/* These two are for an etcd of one member. The second kills it, if it runs, and then revives it. */
void etcd_server_back_up(struct etcd_server *server);
void etcd_server_restore(struct etcd_server *server);

/* Runs etcdctl, which must succeed, and gives its output. The words are split at spaces. */
const char *etcd_server_ask(const struct etcd_server *server, const char *format, ...)
    PRINTF_LIKE(2, 3);
