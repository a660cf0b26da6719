/*
 * The caretaker loads the streams of a cluster that need work although no client is using them: a
 * replica to catch up or to replace, a log to adopt, or a copy to delete. Each stream then finds
 * out for itself what to do. It runs on the first core, and loads only a few at a time.
 */
#pragma once

#include "base/json.h"
#include "brokerd/stream/stream.h"

struct caretaker {
    struct streams *streams;
    json_t *due; /* the names of those that wait, as keys */
    uint64_t seen_changes;
    uint64_t seen_broker_changes;
    uint64_t surveyed_ns;
    uint64_t survey_ns; /* when all streams are next looked at */
    struct timer timer;
};

void caretaker_init(struct caretaker *caretaker, struct streams *streams);
void caretaker_destroy(struct caretaker *caretaker);
void caretaker_pump(struct caretaker *caretaker);
