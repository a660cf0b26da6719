/* Routing tells a cluster's clients of its brokers, and sends each to the one that it needs. */
#pragma once

#include "brokerd/common/context.h"

/* What one core tells its clients. It starts as zeros. */
struct routing {
    uint64_t seen_changes;
    char brokers[DIRECT_TEXT_BYTES];
};

/* Tells the clients among those links of the other brokers, if these have changed. */
void routing_follow(struct routing *routing, struct directory *directory, struct list *links);
/*
 * Answers a hello at once, since a client with other brokers to ask does not wait for long. Fails
 * while the broker has yet to join its cluster.
 */
int routing_greet(const struct routing *routing, struct directory *directory, struct link *link,
                  struct error *err);
/* Returns 1 if the peer has come to the right broker. Otherwise it has told it where to go. */
int routing_check(const struct broker_context *broker, struct link *link, struct error *err);
