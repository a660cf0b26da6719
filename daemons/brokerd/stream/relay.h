/*
 * A request that concerns the whole cluster is relayed to every other broker that is up. Each
 * answers only for its own copies, and the request's step takes their frames from here.
 */
#pragma once

#include "base/json.h"
#include "brokerd/stream/request.h"

/* The request at one broker. This broker has one too, which never has a link. */
struct relay {
    struct list node;
    struct relays *relays;
    uint64_t identity;
    char name[NAME_BYTES];
    bool is_up;
    struct rail_plan plan;
    struct link *link;
    unsigned failures;
    uint64_t dial_ns;
    bool has_ended; /* its last link has, and no new one is open */

    /* The step's. A link that fails takes these with it. */
    uint8_t *frames;
    size_t frame_bytes;
    size_t frame_capacity;
    json_t *heard;
    uint64_t listed_turn;
};

struct relays {
    struct operator_request *request;
    struct hello hello;
    struct list list;
    uint64_t seen_changes;
    uint64_t losses; /* of links */
};

/* Whether a request is this broker's to relay. One that was relayed here goes no further. */
static inline bool relays_are_needed(const struct operator_request *request)
{
    return request->requests->broker->setup.directory != NULL && !request->is_relayed;
}

/* Gives the request its `relays`, which end with it. One that stays open is relayed again after a
 * failure. */
void relays_start(struct operator_request *request);
/* In each step. */
void relays_pump(struct relays *relays);
struct relay *relays_find(const struct relays *relays, uint64_t identity);
/* Whether every other broker has answered in full, has failed, or is down. */
bool relays_have_ended(const struct relays *relays);
