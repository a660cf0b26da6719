/* The etcd that an agent starts for a run. It has one member, and admits only the run's brokers. */
#pragma once

#include <sys/types.h>

#include "base/address.h"
#include "weir/agent/credentials.h"

struct own_etcd {
    pid_t pid; /* 0 if there is none */
    bool has_exited;
    int wait_status;
    int port_holder; /* a socket that keeps others off its port */
    int messages;    /* a file that holds its output */
    struct address_text url;
};

/* It listens on a free port of that IP address, and keeps its data in `folder`, which exists. */
int own_etcd_start(struct own_etcd *etcd, const char *host, const char *folder,
                   const struct credentials *credentials, struct error *err);
/* Fails if it was started and has exited. */
int own_etcd_check(struct own_etcd *etcd, struct error *err);
void own_etcd_stop(struct own_etcd *etcd);
