/* The agents that a coordinator drives, one on each host. They stay from one run to the next. */
#pragma once

#include "base/address.h"
#include "weir/agent/agent.h"

#define HOSTS_MAX 4096

struct host {
    struct agent agent; /* with no pid on another host */
    char name[HOST_BYTES];
    char address[HOST_BYTES];   /* as the others can reach it */
    uint64_t slots[ROLE_COUNT]; /* that a hosts file gives it */
    json_t *hello;
    uint64_t clock_offset_ns; /* from its monotonic time to the coordinator's Unix time */
    int64_t clock_lead_ns;    /* of its Unix time over the coordinator's */
    uint64_t clock_error_ns;
    json_t *request; /* for the next hosts_ask() */
    json_t *reply;
    unsigned owed; /* replies, of which only the last is wanted */
};

struct hosts {
    struct host *items;
    size_t count;
    bool is_cluster;
    const char *interfaces; /* that carry the data; empty to choose */
    SSL_CTX *context;
    uint64_t unix_offset_ns;
    struct error loss; /* once a host is lost, the others are of no more use */
};

/* Its `request` is sent next, and it has no connection yet. */
struct host *hosts_add(struct hosts *hosts, const char *name);
/* Has every agent clean up and leave. */
void hosts_shut_down(struct hosts *hosts);

json_t *hosts_make_hello(const struct hosts *hosts);
/* Once each host has its `hello`: checks their releases, and works out their addresses. */
int hosts_finish_hello(struct hosts *hosts, struct error *err);

/* Sends the hosts' requests, and waits for all the replies. An error names the host. */
int hosts_ask(struct hosts *hosts, struct error *err);
/* The same with one request for all, which it takes over. */
int hosts_ask_all(struct hosts *hosts, json_t *request, struct error *err);
/* Ends a run on every host that is left, even after an interrupt. */
void hosts_reset(struct hosts *hosts);

/* Puts the host's name in front of an error, on a cluster. Returns the code. */
int hosts_add_context(const struct hosts *hosts, const struct host *host, struct error *err);
