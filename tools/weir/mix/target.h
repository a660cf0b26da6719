/* Where a mix keeps its objects: in a broker, or in a folder. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "weir/mix/object.h"

#define TARGET_BUFFER_BYTES MIB

struct target;

/* One operation. A list is of all objects, and must find this one among them. */
struct call {
    const struct target *target;
    const struct object *object;
    void *buffer; /* the thread's own, on a block's boundary */
    const atomic_bool *is_cancelled;
};

/* Any number of threads may make calls at once. A put or a delete is durable when it returns. */
struct target {
    int (*perform[OPERATION_COUNT])(const struct call *call, struct error *err);
    /* After the run, for each object that is left. It is NULL if they go with the run's log. */
    void (*discard)(const struct target *target, const struct object *object);
    void (*destroy)(struct target *target, bool keeps_objects);
    json_t *facts; /* for the result */
};

/* The configuration must outlast it. */
struct target *broker_target_create(const struct conf *conf);
/* Whether a key reaches its handles. */
bool broker_target_takes(const char *key);
/* Makes a folder called `name` in the target's. */
struct target *folder_target_create(struct mix_target where, const char *name, struct error *err);
