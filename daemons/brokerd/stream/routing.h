/* Routing decides whether a peer of a cluster's stream has come to the right broker. */
#pragma once

#include "brokerd/common/context.h"

/* Returns 1 if it has. Otherwise it has told the peer where to go, or fails. */
int routing_check(const struct broker_context *broker, struct link *link, struct error *err);
