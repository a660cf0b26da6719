/* A cluster's random story: its settings and its clients, and the faults that befall them. */
#pragma once

#include "sim/cluster.h"
#include "sim/stories.h"

#define PIPELINES_MAX 3
#define RECEIVER_COUNT 2
#define MEMBER_COUNT 2
#define MEMBER_MESSAGES_MAX 4096

/* A stream that has to arrive whole, with its clients. */
struct pipeline {
    struct sim_stream *stream;
    uint64_t message_bytes;
    uint64_t pace_ns; /* between its batches */
    bool has_pipe;
    char settings[256];
    char receiver_settings[RECEIVER_COUNT + MEMBER_COUNT][128];
    struct sim_node *sender;
    struct sim_node *receivers[RECEIVER_COUNT + MEMBER_COUNT]; /* the members come last */
    unsigned receiver_count;
};

struct story {
    struct sim *sim;
    unsigned min_replicas;
    bool retains;
    struct pipeline pipelines[PIPELINES_MAX];
    unsigned pipeline_count;
    struct sim_stream *scratch; /* which operators may end, promote and delete */

    const struct sim_change *backup;
    struct sim_node *robbed[SIM_SERVERS_MAX]; /* brokers whose files were damaged as they ran */
    bool has_lost;                            /* a disk or a file */
    bool has_restored;                        /* etcd */
};

/* cluster_story.c */

/* Chooses the settings, and starts everything. */
void story_begin(struct story *story, uint64_t seed);
/* These start what is down, as a service manager would. */
void story_start_brokers(struct story *story);
void story_start_clients(struct story *story);
/* As an operator would, whom they tell that nothing more is stored until then. */
void story_restart_robbed(struct story *story);
/* Or kills the sender, if it has one. */
void story_send_scratch(struct story *story);
bool story_is_over(const struct story *story);
/* Checks how each client has ended, and that a new receiver can still read each stream. */
void story_check_outcome(struct story *story);

static inline struct sim_server *story_pick_server(const struct story *story)
{
    return &story->sim->servers[sim_random(story->sim, story->sim->server_count)];
}

/* cluster_faults.c */

void story_add_fault(struct story *story);
void story_mend_some(struct story *story);
void story_mend_all(struct story *story);
