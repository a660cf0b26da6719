/*
 * The scheduler receives every stream that matches a pattern, up to receiver.max_streams at once.
 * It sets an idle stream aside while others wait, and tries a failed one again after a rest. It
 * forgets a stream once the broker knows that it is finished, so it does not grow with history.
 */
#pragma once

#include "client/receiver/setup.h"
#include "daemon/role.h"

struct scheduler;

/* `setup` has its broker. The host hears the exit status after a stop, or if the broker is lost. */
struct scheduler *scheduler_start(struct role_host *host, const struct receiver_setup *setup);
void scheduler_stop(struct scheduler *scheduler);
void scheduler_destroy(struct scheduler *scheduler);
