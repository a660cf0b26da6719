/* One object of a mix. Its bytes follow from its seed, so that any reader can check them. */
#pragma once

#include "base/name.h"
#include "conf/workload.h"

struct object {
    char name[NAME_BYTES];
    uint64_t seed;
    uint64_t bytes;
    unsigned users; /* operations that need it to exist */
};

/* A well-mixed number for each `*state`, which it moves on. */
uint64_t random_next(uint64_t *state);
uint64_t object_draw_size(const struct object_sizes *sizes, uint64_t *state);

/* No two blocks of any objects are alike, and none can be compressed. */
void object_fill(const struct object *object, uint64_t offset, void *data, uint64_t bytes);
int object_verify(const struct object *object, uint64_t offset, const void *data, uint64_t bytes,
                  struct error *err);
int object_verify_size(const struct object *object, uint64_t bytes, struct error *err);
