/*
 * A GPU, used through its primary context, which is the one that CUDA's runtime and the frameworks
 * on it use too. It stays open until the process ends. Any thread may make these calls, and each
 * leaves the thread with the context that it had.
 */
#pragma once

#include "base/buffer.h"
#include "conf/conf.h"
#include "gpu/driver.h"

#define GPUS_MAX 64
#define NO_GPU (-1)

struct gpu {
    int ordinal; /* among those that CUDA_VISIBLE_DEVICES leaves */
    char pci_address[32];
    struct cuda_context *context;
    struct pinner pinner;
};

/* The number in sender.gpu or receiver.gpu, or NO_GPU. It loads nothing. */
int gpu_read_key(int *ordinal, const struct conf *conf, const char *key, struct error *err);
/* Opens that GPU, or gives NULL if the key names none. */
int gpu_open_key(const struct gpu **out, const struct conf *conf, const char *key,
                 struct error *err);
int gpu_open(const struct gpu **out, int ordinal, struct error *err);

/* The GPU that has these bytes, or NULL for the host's memory. It never loads the driver. */
int gpu_find_owner(const struct gpu **out, const void *memory, uint64_t bytes, struct error *err);

/* Makes its context the thread's, until gpu_leave(). */
int gpu_enter(const struct gpu *gpu, struct error *err);
void gpu_leave(void);

/* Pins a region from mapping_create() for every GPU, unless that is done, until it is destroyed. */
int gpu_pin(const struct gpu *gpu, const struct region *region, struct error *err);
