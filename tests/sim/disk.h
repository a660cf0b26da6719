/* What the simulated file system, in disk.c, shares with damage.c and survivor.c. */
#pragma once

#include "sim/sim.h"

#define SIM_LOG_DIR "weir-log"
#define SIM_PATH_BYTES 128

struct contents {
    uint8_t *data;
    uint64_t bytes;
};

/* What has been read of a segment and found sound. A durable change to it wipes the note. */
struct checked_part {
    const struct sim_log *log;
    uint64_t sequence;
    size_t rank;    /* one more than that of the segment before it */
    uint64_t bytes; /* UINT64_MAX for all of the file, and its size */
};

struct sim_file {
    struct list node;
    char path[SIM_PATH_BYTES]; /* empty once it is unlinked */
    char durable_path[SIM_PATH_BYTES];
    struct contents live;
    struct contents durable;
    uint64_t written_ns;
    unsigned open_count;
    uint64_t bad_byte;       /* counted from 1: a broker's read that covers it fails */
    bool was_replaced;       /* by a rename */
    struct contents written; /* a flag for each block of a segment, under its present name */
    struct checked_part checked;
};

void contents_resize(struct contents *contents, uint64_t bytes);
void contents_assign(struct contents *contents, const uint8_t *data, uint64_t bytes);

/* What a power cut would leave of a file changes only through these two. */
void sim_persist(struct sim_file *file, const uint8_t *data, uint64_t bytes);
void sim_persist_name(struct sim_file *file);

struct sim_file *sim_add_file(struct sim_disk *disk, const char *path);
struct sim_file *sim_look_up(struct sim_mount *mount, const char *path);
const char *sim_name_within(const char *path, const char *folder);
int sim_transfer(struct sim_mount *mount, const struct disk_io *io);

/* Each sector that is not synced is dropped, kept or garbled. */
void sim_lose_unsynced(struct sim *sim, struct sim_file *file);
