/* An operator's link to a broker: one request at a time, with its answer as JSON. */
#pragma once

#include "base/json.h"
#include "hop/rail.h"
#include "hop/requests.h"

struct client {
    const struct conf *conf;
    struct rail_plan broker;
    unsigned rail; /* the first that has not failed to answer */
    struct core *core;
};

int client_open(struct client *client, const struct conf *conf, struct error *err);
void client_close(struct client *client);

/*
 * The answer to REQUEST_LIST is an object with the streams' names as its keys. To the rest it is
 * the stream's status, where the broker gives one. `argument` is the receiver to forget, or the
 * reason for an abort.
 */
json_t *client_ask(struct client *client, enum request request, const char *stream,
                   const char *argument, struct error *err);
