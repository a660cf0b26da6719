/* The ends of channels on one core, on the transport that the test program was given. */
#pragma once

#include "reactor/loop.h"
#include "support/process.h"
#include "transport/transport.h"

#define REGION_BYTES (9 * MIB) /* large enough for a registration to need a helper */

struct end {
    struct channel *channel;
    bool is_open;
    bool has_failed;
    bool has_room;
    unsigned message_count;
    unsigned pull_count;
};

extern struct fixture {
    struct core *core;
    const struct transport *transport;
    struct listener *listener;
    struct keyring keyring; /* the listener's */
    struct key key;         /* for the ends that dial from now on */
    struct arrival *arrival;
    struct timer deadline;
    struct task wake;
    struct rdma_conf rdma; /* for the ends that are opened from now on */
    struct end ends[4];    /* even ones dial, and the next one accepts */
    struct region source;
    struct region destination;
    struct exposure *exposures[8];
    unsigned exposure_count;
} t;

#define UNTIL(condition) \
    while (!(condition)) \
    loop_turn(t.core)

void set_up_listener(void **state);
/* The same, and it opens ends 0 and 1. */
int set_up(void **state);
int tear_down(void **state);
#define ends_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

void dial(unsigned index, const struct address *address, struct channel *sibling);
/* Accepts the call of the end before this one. */
void answer(unsigned index, struct channel *sibling);
/* Opens this end and the next; as siblings, in the domains of 0 and 1. */
void open_pair(unsigned index, bool are_siblings);
void close_end(struct end *end);

/* Sends the message that the peer expects at this count. */
void send_message(struct end *from, unsigned index);
struct exposure *expose(unsigned index, enum exposure_use use, uint64_t offset, uint64_t bytes);
/* Returns whether it succeeded. */
bool pull_once(unsigned index, struct descriptor source, uint64_t offset, uint32_t bytes);
