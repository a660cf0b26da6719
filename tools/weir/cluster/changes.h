/* These are an operator's changes to a cluster. Each reports its outcome, unless it fails. */
#pragma once

#include "weir/cluster/register.h"

struct change {
    struct cluster_register *known;
    const struct census *census;
    const struct listed_broker *broker;
    const char *stream; /* for a promotion */
};

/* It waits until no record names the broker. */
int change_drain(const struct change *change, struct error *err);
int change_undrain(const struct change *change, struct error *err);
int change_remove(const struct change *change, struct error *err);
int change_promote(const struct change *change, struct error *err);
