/*
 * An operator's client asks a broker one thing at a time, and gives the answer as JSON. It tries
 * each of the broker's addresses once, and does not wait for a broker that is away. In a cluster it
 * tries each broker, follows redirects, and waits for a failover.
 */
#pragma once

#include "base/json.h"
#include "client/dialer.h"
#include "hop/requests.h"

struct operator_call;

struct operator_client {
    struct core *core;
    struct task pump;
    struct dialer dialer;
    struct operator_call *call; /* the request in progress */
    bool was_heard;             /* something answered the last one, if only to refuse it */
};

/* The configuration and the destination must outlast it. */
int operator_open(struct operator_client *client, const struct conf *conf,
                  const struct destination *broker, struct error *err);
void operator_close(struct operator_client *client);
/* The same on a loop that stays the caller's. */
void operator_init(struct operator_client *client, struct core *core, const struct conf *conf,
                   const struct destination *broker);
void operator_destroy(struct operator_client *client);
/* From a handler on its loop: has the request in progress fail at once. */
void operator_cancel(struct operator_client *client);

/*
 * Waits for the answer. To REQUEST_LIST it is an object with the streams' names as its keys. To the
 * rest it is the stream's status, where the broker gives one. `argument` is the receiver or group
 * to forget or retry, the broker to promote, or the reason for an abort. To REQUEST_PATTERNS it has
 * an object for each pattern that is kept; unless `argument` is empty, that receiver's pattern
 * `stream` is dropped first. No other request about a stream may be given a pattern.
 */
json_t *operator_ask(struct operator_client *client, enum request request, const char *stream,
                     const char *argument, struct error *err);
/* As REQUEST_LIST, but each value is that stream's status, or null where it must be asked for. */
json_t *operator_list_statuses(struct operator_client *client, const char *stream,
                               struct error *err);
/* Makes a REQUEST_SET. */
json_t *operator_set_limits(struct operator_client *client, const char *stream,
                            const struct limits_change *change, struct error *err);
