/*
 * Finds out whether a file changed while it was being sent. Its size and times say whether it may
 * have, and reading it again says whether it did. These calls block, and belong on a worker.
 */
#pragma once

#include <sys/stat.h>

#include "payload/input.h"

enum file_change {
    FILE_SAME,
    FILE_GREW, /* and what was read is still there */
    FILE_DIFFERS,
};

struct watched_file {
    int fd;
    const char *name;
    struct stat status; /* from before it was read */
    /* Reads it again. Returns FILE_SAME, FILE_DIFFERS or an error. */
    int (*compare)(const struct watched_file *file, void *context, struct error *err);
    void *context;
};

/* Call it before the first read: it waits until a write would have to move the file's times. */
void recheck_settle(const struct stat *status);

/*
 * `end` is the offset at which reading found the file's end, or UNLIMITED if it stopped short.
 * Returns an enum file_change or an error. Unless that is FILE_SAME, `err` says so.
 */
int recheck_file(struct watched_file *file, uint64_t end, struct error *err);

/* For `compare`. Cuts the file from `offset` as it was sent, and compares it with two marks. */
int recheck_messages(const struct watched_file *file, uint64_t offset, enum framing framing,
                     uint32_t message_bytes, struct mark from, struct mark to, struct error *err);
/* For `compare`. Compares the CRC32C of a range. */
int recheck_bytes(const struct watched_file *file, uint64_t offset, uint64_t bytes,
                  uint32_t checksum, struct error *err);
