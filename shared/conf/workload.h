/* What workload.mix, workload.prepare, workload.object_size and workload.target say. */
#pragma once

#include "conf/conf.h"

#define MIX_ITEMS_MAX 32 /* in each of the two lists */
#define MIX_SETS_MAX (2 * MIX_ITEMS_MAX)
#define MIX_SET_NAME_BYTES 32
#define OBJECT_BYTES_MAX (1024 * GIB)

enum operation {
    OPERATION_PUT,
    OPERATION_GET,
    OPERATION_LIST,
    OPERATION_STAT,
    OPERATION_DELETE,
    OPERATION_COUNT,
};

extern const char *const operation_names[OPERATION_COUNT];

struct object_sizes {
    enum size_distribution distribution;
    uint64_t min; /* a fixed size is both of these */
    uint64_t max;
    uint64_t mean; /* these two are a lognormal's, before it is cut off */
    uint64_t deviation;
};

struct mix_item {
    enum operation operation;
    uint64_t amount; /* its weight, or how many are prepared */
    uint64_t sets;   /* a bit for each that it chooses from; a put has one */
    struct object_sizes sizes;
};

struct mix_list {
    struct mix_item items[MIX_ITEMS_MAX];
    size_t count;
};

/* A set is the objects that were made under one name. */
struct mix_set {
    char name[MIX_SET_NAME_BYTES];
    struct object_sizes sizes; /* of the first item that fills it */
};

struct mix {
    struct mix_list prepared;
    struct mix_list weighted;
    struct mix_set sets[MIX_SETS_MAX];
    size_t set_count;
};

enum target_kind {
    TARGET_BROKER,
    TARGET_FILE,
    TARGET_DIRECT,
};

struct mix_target {
    enum target_kind kind;
    const char *folder; /* lies in the configuration */
};

static inline bool conf_has_mix(const struct conf *conf)
{
    return conf->workload.mix[0] != '\0';
}

/* The form of one key's value. */
int workload_check_mix(const char *text, struct error *err);
int workload_check_prepare(const char *text, struct error *err);
int workload_check_sizes(const char *text, struct error *err);

int workload_read_mix(const struct conf *conf, struct mix *mix, struct error *err);
/* Any target can be set, so that a later setting can replace one that this refuses. */
int workload_read_target(const struct conf *conf, struct mix_target *target, struct error *err);
