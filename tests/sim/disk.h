/* Between the simulated file system, in disk.c, and what befalls it, in damage.c. */
#pragma once

#include "sim/sim.h"

#define SIM_LOG_DIR "weir-log"

struct contents {
    uint8_t *data;
    uint64_t bytes;
};

struct sim_file {
    struct list node;
    char path[128]; /* empty once it is unlinked */
    char durable_path[128];
    struct contents live;
    struct contents durable;
    uint64_t written_ns;
    unsigned open_count;
    struct contents written; /* a flag for each block of a segment, under its present name */
};

void contents_resize(struct contents *contents, uint64_t bytes);
void contents_assign(struct contents *contents, const uint8_t *data, uint64_t bytes);

struct sim_file *sim_add_file(struct sim *sim, const char *path);
struct sim_file *sim_look_up(struct sim_mount *mount, const char *path);
const char *sim_name_within(const char *path, const char *folder);
int sim_transfer(struct sim_mount *mount, const struct disk_io *io);

/* Each sector that is not synced is dropped, kept or garbled. */
void sim_lose_unsynced(struct sim *sim, struct sim_file *file);
