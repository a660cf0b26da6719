/*
 * The configuration of all three daemons. Start with conf_init(), apply files and settings in
 * order, and end with conf_finish(). Every error says where the value came from.
 */
#pragma once

#include "base/moment.h"
#include <stdio.h>

#include "base/address.h"
#include "base/batch.h"
#include "base/error.h"
#include "base/keyring.h"
#include "conf/choices.h"

#define OPTIONS_MAX 112
#define RAILS_MAX ADDRESSES_MAX
#define RAIL_CHANNELS_MAX 8
#define CHANNELS_MAX ((uint64_t)RAILS_MAX * RAIL_CHANNELS_MAX)
#define PULLS_MAX 128
#define WRITES_MAX 128
#define LOG_DIRS_MAX 32
#define LOG_DIR_ID_DIGITS 16
#define KEY_FILES_MAX 7 /* in each of the broker's lists */
#define RECEIVERS_MAX 64
#define SENDER_BATCHES_MAX (1U << 20)
#define SENDERS_MAX 4096
#define UNLIMITED UINT64_MAX

struct hop_conf {
    uint64_t message_size;
    uint32_t messages_per_batch;
    uint32_t max_concurrent_batches;
    enum transfer_mode transfer_mode;
    uint32_t channels; /* 0 for "auto" */
};

/* What a verbs channel is tuned by. With all zeros, it is left as the fabric has it. */
struct rdma_conf {
    uint32_t traffic_class;
    uint64_t ack_timeout_ns;
    bool relaxed_ordering;
};

struct pipeline_conf {
    const char *stream;
    const char *network_protocol;
    uint64_t total_data_bytes;
    bool verify_checksums;
    uint64_t peer_timeout_ns;
    uint64_t reconnect_timeout_ns;
    enum poll_mode poll;
    struct rdma_conf rdma;
    const char *key_file;
    bool trust_network;
    struct keyring *keyring; /* made by conf_load_key(); NULL with no key */
    char *key_path; /* likewise: key_file from the root, if it is a file that can be read again */
};

/* Which part of a dataset a sender takes. */
struct share {
    uint32_t index; /* from 0 */
    uint32_t count; /* 0 if it takes all */
};

struct sender_conf {
    const char *input;
    const char *manifest;
    const char *exclude; /* a list, for path_list_next() */
    const char *exclude_file;
    enum distribution distribution;
    const char *part;
    enum framing framing;
    enum on_eof on_eof;
    uint64_t buffer;
    uint64_t linger_ns;
    uint64_t rate; /* in bytes a second, or UNLIMITED */
    uint64_t burst;
    uint64_t duration_ns; /* or FOREVER */
    enum size_distribution size_distribution;
    uint64_t size_min;
    uint64_t size_median; /* 0 for "auto" */
    const char *connect;
    const char *bind;
    const char *address;
    const char *cores;
    const char *gpu; /* a list of numbers, which may be empty */
};

struct retention_conf {
    uint64_t bytes;       /* or UNLIMITED */
    uint64_t age_ns;      /* or FOREVER */
    uint64_t total_bytes; /* or UNLIMITED */
    enum retention_wait wait_for_receivers;
};

struct broker_conf {
    const char *name;
    const char *address;
    const char *advertise; /* a list, which may be empty */
    const char *log_dir;   /* a list, for path_list_next() */
    const char *lost_log_dirs;
    const char *extra_key_files; /* two more such lists, which may be empty */
    const char *read_key_files;
    enum ack_timing ack_timing;
    enum forward_strategy forward_strategy;
    bool passthrough_persist;
    uint32_t passthrough_receivers;
    uint32_t concurrent_rdma_pulls; /* 0 for "auto" */
    uint32_t concurrent_writes;
    enum io_engine io_engine;
    uint64_t segment_size;
    struct retention_conf retention;
    uint64_t memory_limit; /* 0 for "auto" */
    const char *cores;
};

struct cluster_conf {
    const char *etcd; /* a list; empty for a broker that stands alone */
    const char *prefix;
    const char *etcd_ca_file; /* each of these three may be empty */
    const char *etcd_cert_file;
    const char *etcd_key_file;
    const char *brokers; /* a list, which may be empty */
    uint32_t replicas;
    uint32_t min_replicas; /* never above that */
    uint64_t lag_timeout_ns;
    uint64_t replace_after_ns; /* or FOREVER */
};

/* What receiver.from, receiver.until and receiver.rotate say. */
struct from_conf {
    enum starting_point point;
    uint64_t position;  /* with FROM_START, 0 or POSITION_OLDEST */
    struct moment time; /* with FROM_POSITION, in place of the position */
};

struct until_conf {
    uint64_t position; /* or UINT64_MAX */
    struct moment time;
};

struct rotation_conf {
    uint64_t bytes;  /* or UNLIMITED */
    uint64_t age_ns; /* or FOREVER */
};

#define ATTEMPTS_MAX 1000

struct receiver_conf {
    const char *name;
    const char *output;
    bool unpack;
    bool overwrite;
    bool owners;
    const char *from;
    const char *until;
    enum framing framing;
    const char *rotate;
    enum lag_policy lag;
    uint32_t max_streams;
    const char *group;
    uint64_t lease_timeout_ns;
    uint32_t max_attempts;
    uint32_t concurrent_rdma_pulls; /* 0 for "auto" */
    const char *connect;
    const char *bind;
    const char *cores;
    const char *gpu; /* as a sender's */
};

#define OPERATIONS_UNLIMITED UINT32_MAX

/* conf/workload.h reads its texts. */
struct workload_conf {
    const char *mix; /* empty for a run of streams */
    const char *object_size;
    uint32_t concurrency;
    const char *prepare;
    const char *target;
    uint64_t duration_ns; /* or FOREVER */
    uint32_t operations;  /* or OPERATIONS_UNLIMITED */
};

/* What was written for one option. Text values point into it. */
struct setting {
    const char *text;
    const char *origin; /* "FILE:LINE" or "-s"; NULL for a default */
};

struct conf {
    struct pipeline_conf pipeline;
    struct sender_conf sender;
    struct hop_conf sender_to_broker;
    struct broker_conf broker;
    struct hop_conf broker_to_receiver;
    struct receiver_conf receiver;
    struct cluster_conf cluster;
    struct workload_conf workload;
    char *const *command; /* the words after "--", up to a NULL; the input or output is then "-" */
    struct setting settings[OPTIONS_MAX];
};

void conf_init(struct conf *conf);
/* The copy needs destroying either way. */
int conf_copy(struct conf *copy, const struct conf *conf, struct error *err);
void conf_destroy(struct conf *conf);

/* A libconfig file, or by its name the YAML of the Mochi benchmark or of sai3-bench. */
int conf_load_file(struct conf *conf, const char *path, struct error *err);
/* Applies KEY=VALUE, as given after -s. */
int conf_assign(struct conf *conf, const char *assignment, struct error *err);
int conf_set(struct conf *conf, const char *key, const char *value, const char *origin,
             struct error *err);
/* Fills in the defaults that follow other keys, and refuses impossible combinations. */
int conf_finish(struct conf *conf, struct error *err);

/* Takes over every number and choice that can be reloaded. `conf` keeps nothing of `fresh`. */
void conf_take_reloaded(struct conf *conf, const struct conf *fresh);

/* As a libconfig file: the keys that were set, or all. */
void conf_print(const struct conf *conf, bool with_defaults, FILE *out);

/* The value of a key that exists, as text. */
const char *conf_text(const struct conf *conf, const char *key);
/* Whether a key that exists could have that value. */
int conf_check(const char *key, const char *value, struct error *err);
/* For a program that takes one stream: refuses a pattern in pipeline.stream. */
int conf_check_one_stream(const struct conf *conf, struct error *err);
bool conf_is_set(const struct conf *conf, const char *key);
/* Puts a key and where it was set in front of an error about its value. Returns the code. */
int conf_blame(const struct conf *conf, const char *key, struct error *err);

/* Reads pipeline.key_file, if there is one. */
int conf_load_key(struct conf *conf, struct error *err);
/* The same, and then the further keys that a broker accepts. */
int conf_load_broker_keys(struct conf *conf, struct error *err);
/* Makes those the valid keys, without a file. */
int conf_set_keys(struct conf *conf, const struct key_set *set, struct error *err);

struct shape conf_shape(const struct hop_conf *hop);
/* Hop 1's, with room for many short messages where their lengths vary. */
struct shape conf_sender_shape(const struct conf *conf);
bool conf_generates(const struct sender_conf *sender);
struct share conf_share(const struct sender_conf *sender);
struct from_conf conf_from(const struct receiver_conf *receiver);
struct until_conf conf_until(const struct receiver_conf *receiver);
struct rotation_conf conf_rotation(const struct receiver_conf *receiver);
bool conf_keeps_cursor(const struct receiver_conf *receiver);
bool conf_is_member(const struct receiver_conf *receiver);
/* Whether the broker keeps its place or its group's, and the name that it does so under. */
bool conf_has_cursor(const struct receiver_conf *receiver);
const char *conf_cursor_name(const struct receiver_conf *receiver);
bool conf_persists(const struct broker_conf *broker);

/* How long a role that has been told to stop may go on finishing what is in flight. */
static inline uint64_t conf_drain_ns(const struct pipeline_conf *pipeline)
{
    return pipeline->peer_timeout_ns / 2;
}
