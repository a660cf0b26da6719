/* The agents that a coordinator drives, one on each host. They stay from one run to the next. */
#pragma once

#include "base/address.h"
#include "weir/agent/agent.h"

#define CREW_MAX 4096

struct member {
    struct agent agent; /* with no pid on another host */
    char name[HOST_BYTES];
    char host[HOST_BYTES];      /* its address, as the others can reach it */
    uint64_t slots[ROLE_COUNT]; /* that a hosts file gives it */
    json_t *hello;
    uint64_t clock_offset_ns; /* from its monotonic time to the coordinator's Unix time */
    int64_t clock_lead_ns;    /* of its Unix time over the coordinator's */
    uint64_t clock_error_ns;
    json_t *request; /* for the next crew_ask() */
    json_t *reply;
    unsigned owed; /* replies, of which only the last is wanted */
};

struct crew {
    struct member *members;
    size_t count;
    bool is_cluster;
    const char *interfaces; /* that carry the data; empty to choose */
    SSL_CTX *context;
    uint64_t unix_offset_ns;
    struct error loss; /* once a member is lost, the crew is of no more use */
};

/* Its `request` is sent next, and it has no connection yet. */
struct member *crew_add(struct crew *crew, const char *name);
/* Has every agent clean up and leave. */
void crew_dismiss(struct crew *crew);

json_t *crew_make_hello(const struct crew *crew);
/* Once each member has its `hello`: checks their releases, and works out their addresses. */
int crew_introduce(struct crew *crew, struct error *err);

/* Sends the members' requests, and waits for all the replies. An error names the host. */
int crew_ask(struct crew *crew, struct error *err);
/* The same with one request for all, which it takes over. */
int crew_ask_all(struct crew *crew, json_t *request, struct error *err);
/* Ends a run on every host that is left, even after an interrupt. */
void crew_reset(struct crew *crew);

/* Puts the member's name in front of an error, on a cluster. Returns the code. */
int crew_blame(const struct crew *crew, const struct member *member, struct error *err);
