/*
 * The real roles on a simulated clock, network and disk. Each node has a core of its own. All
 * delays come from one seed, so a failure can be replayed. Payload moves only when an operation
 * completes, so a buffer that is reused too soon shows as wrong bytes.
 */
#pragma once

#include "brokerd/broker.h"
#include "sinkd/receiver.h"
#include "srcd/sender.h"
#include "support/test.h"

#define SIM_NODES_MAX 8

/* Kinds of event that a test can hold back. */
enum sim_hold {
    HOLD_NOTHING = 0,
    HOLD_PULLS = 1,
    HOLD_WRITES = 2,
    HOLD_SYNCS = 4,
    HOLD_OUTPUT = 8,
    HOLD_INPUT = 16,
    HOLD_ALL = 32,     /* the whole node, as under SIGSTOP */
    HOLD_RESETS = 64,  /* the news that a peer has closed */
    HOLD_DRAINS = 128, /* the end of a close of its own */
};

enum sim_role {
    SIM_SENDER,
    SIM_BROKER,
    SIM_RECEIVER,
};

/* How many of something are in flight, and the most there ever were. */
struct sim_level {
    uint64_t now;
    uint64_t peak;
};

struct sim_node {
    struct sim *sim;
    struct core core;
    struct role_host host;
    struct conf conf;
    enum sim_role role;
    void *instance;
    unsigned holds;
    bool is_done;
    int exit_status;

    struct input input;
    struct output output;
    uint64_t input_offset;
    uint64_t input_bytes;
    uint64_t output_bytes; /* each has been compared with the input */
    uint64_t last_payload_ns;

    /* What the network has seen. */
    uint64_t message_bytes_in;
    uint64_t pulled_bytes;
    uint64_t reordered_pulls;
    uint64_t pulling_channels;
    struct sim_level pulls;
    struct sim_level exposures;
    struct sim_level window;
    uint64_t flip_at_byte; /* one bit of this pulled byte, counted from 1, is flipped */
    bool flips_inline;     /* the same in a control message that is full */
};

struct sim_disk {
    struct disk disk;
    struct sim_node *node;
    struct list files;
    struct sim_file *open_files[64];
    bool shows_only_durable; /* what a power cut would leave */
    struct sim_level writes;
    uint64_t write_count;
    uint64_t sync_count;
    uint64_t bytes_read;
    uint64_t read_delay_ns; /* on top of the usual */
    uint64_t failing_write; /* counted from 1 */
    uint64_t failing_sync;
    uint64_t segments_left; /* before the disk is full */
};

struct sim {
    uint64_t seed;
    uint64_t random;
    uint64_t now_ns;
    struct list events;
    struct list listeners;
    struct list exposures;
    struct sim_node nodes[SIM_NODES_MAX];
    unsigned node_count;
    struct sim_disk disk;
    struct budget budget;
    struct budget locked;
    struct listener *broker_listener;
    char settings[1024];
    bool trickles; /* input comes in short pieces, as from a pipe */
    void (*after_step)(struct sim *sim);
    struct sim_node *sender; /* the latest of each */
    struct sim_node *broker;
    struct sim_node *receiver;
};

/* sim.c: the clock. */
struct sim_event {
    struct list node;
    struct sim_node *at;
    enum sim_hold kind;
    uint64_t due_ns;
    void (*run)(struct sim_event *event);
    void *subject;
    void *detail;
    size_t bytes;
    uint8_t data[];
};

uint64_t sim_random(struct sim *sim, uint64_t below);
/* Due after a random delay of up to `delay_ns`. */
struct sim_event *sim_schedule(struct sim_node *at, enum sim_hold kind, uint64_t delay_ns,
                               void (*run)(struct sim_event *event), void *subject, size_t bytes);
void sim_init_core(struct sim_node *node);
void sim_run_for(struct sim *sim, uint64_t duration_ns);
void sim_run_until_done(struct sim *sim, const struct sim_node *node);

static inline void sim_level_add(struct sim_level *level, int change)
{
    level->now += (uint64_t)change;
    level->peak = max_u64(level->peak, level->now);
}

static inline struct sim_node *sim_node_of(struct core *core)
{
    return OWNER_OF(core, struct sim_node, core);
}

/* nodes.c: the roles. Settings are KEY=VALUE, with spaces between; the simulator's apply to all. */
struct sim *sim_create(uint64_t seed, const char *format, ...) PRINTF_LIKE(2, 3);
/* Stops every role, and checks that it lets go of everything. */
void sim_destroy(struct sim *sim);
struct sim_node *sim_start(struct sim *sim, enum sim_role role, const char *settings);
/* A broker, a receiver that has attached, and a sender that is yet to run. */
void sim_start_pipeline(struct sim *sim);
void sim_stop(struct sim_node *node);
/* Runs to the end, and checks that the sender and the receiver did well. */
void sim_finish_pipeline(struct sim *sim);
void sim_expect_exit(struct sim_node *node, int status);
uint64_t sim_counter(const struct sim_node *node, enum counter counter);
/* All that the roles have printed. */
const char *sim_messages(void);

/* payload.c, network.c and disk.c */
void sim_init_payload(struct sim_node *node);
extern const struct transport sim_transport;
void sim_disk_init(struct sim_disk *disk);
void sim_disk_destroy(struct sim_disk *disk);
/* The payload of the stream "default" that would survive a power cut now. Each byte is checked. */
uint64_t sim_disk_surviving_bytes(struct sim_disk *disk, bool *has_ended);
void sim_disk_flip_bit(struct sim_disk *disk, const char *path, uint64_t offset);
void assert_generated(const uint8_t *data, uint64_t offset, uint64_t bytes);
