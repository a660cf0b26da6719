/*
 * The catalog says which log folder holds each stream, and chooses one for a new stream. All cores
 * share it. It is in memory, so it still knows the streams of a disk that has failed or hangs.
 */
#pragma once

#include "brokerd/store/log_folder.h"

struct folder_load {
    unsigned sender_count;
    uint64_t stream_count;
    bool has_faulted;          /* a log there has failed */
    atomic_uint overdue_count; /* of the looks into it; any makes it count as hung */
};

struct catalog {
    const struct log_folder *folders;
    unsigned count;
    struct error absence; /* has a code if a stream that is in no folder need not be new */
    pthread_mutex_t lock;
    json_t *streams; /* by name, a bit for each folder that holds it */
    struct folder_load loads[LOG_DIRS_MAX];
};

/* What a folder has just shown. */
struct folder_room {
    bool is_writable;
    uint64_t free_bytes;
};

void catalog_init(struct catalog *catalog, const struct log_folder *folders, unsigned count,
                  const struct error *absence);
/* Takes over the streams that a folder had at the start. */
void catalog_add_streams(struct catalog *catalog, struct log_folder *folder);

/* Returns a bit for each folder that holds the stream. */
uint32_t catalog_find(struct catalog *catalog, const char *stream);
void catalog_note(struct catalog *catalog, const char *stream, unsigned folder, bool holds);
/* The visitor may use the catalog. */
void catalog_each(struct catalog *catalog, disk_visit_fn *visit, void *context);

/*
 * Returns the folder for a new stream, and counts a sender there; or -1 if none is writable. Among
 * those with `needed_bytes` free, it is the one with the fewest senders, and then the fewest
 * streams.
 */
int catalog_choose(struct catalog *catalog, const struct folder_room *rooms, uint64_t needed_bytes);
void catalog_count_sender(struct catalog *catalog, unsigned folder, bool has_come);
/* From then on, the folder is chosen only if no other can be. */
void catalog_note_fault(struct catalog *catalog, unsigned folder);
