/* The register is this command's copy of a cluster's keys, which a watch on etcd keeps fresh. */
#pragma once

#include <pthread.h>

#include "base/json.h"
#include "cluster/etcd.h"
#include "cluster/keys.h"

struct cluster_register {
    const struct conf *conf;
    struct core *core;
    struct authority *authority;
    struct authority_watcher watcher;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_news;
    json_t *values;    /* NULL until they have been listed */
    struct error loss; /* since then */
};

struct listed_broker {
    char name[NAME_BYTES];
    struct broker_entry entry;
};

struct listed_stream {
    char name[NAME_BYTES];
    struct stream_record record;
};

/* The register at one moment, in the order of the names, and without tombstones. */
struct census {
    uint64_t cluster_id;
    struct listed_broker *brokers;
    size_t broker_count;
    struct listed_stream *streams;
    size_t stream_count;
};

/* It needs closing either way. */
int register_open(struct cluster_register *known, const struct conf *conf, struct error *err);
void register_close(struct cluster_register *known);

/* Waits for etcd's first answer, and fails while etcd is away. */
int register_take_census(struct cluster_register *known, struct census *census, struct error *err);
/* Sets whether a broker drains, or with NULL deletes it, unless another has taken its name. */
int register_change_broker(struct cluster_register *known, const struct listed_broker *broker,
                           const bool *is_draining, struct error *err);

void census_destroy(struct census *census);
/* Gives NULL, and an error that names the brokers, if there is none. */
const struct listed_broker *census_find_broker(const struct census *census, const char *name,
                                               struct error *err);
/* The number of streams that have a replica on a broker, and of those that it is the primary of. */
size_t census_count_replicas(const struct census *census, uint64_t identity, size_t *primaries);
