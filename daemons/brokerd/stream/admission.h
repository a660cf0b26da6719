/*
 * Admission holds senders and receivers until they can be served. One whose name is taken waits
 * until the holder either answers a probe, and so is alive, or is lost. A process that is only
 * reconnecting takes over from its own old link at once.
 */
#pragma once

#include "brokerd/stream/parts.h"

struct admission {
    struct stream_parts *parts;
    struct list applicants;
    uint32_t count;
};

void admission_init(struct admission *admission, struct stream_parts *parts);
int admission_add(struct admission *admission, struct link *link, struct error *err);
void admission_pump(struct admission *admission);
void admission_send_away(struct admission *admission, const struct error *why);
