/* The real file system as a disk, with either I/O engine. */
#pragma once

#include "conf/choices.h"
#include "reactor/disk.h"

struct direct_io {
    bool works;
    uint64_t alignment; /* that the file system asks for, or 0 where the kernel does not say */
};

/*
 * Checks that a folder can hold a log, by writing a block there, and learns whether it takes
 * O_DIRECT. With `create`, missing folders are made durably; without, their parent is checked.
 */
int files_probe(const char *folder, bool create, struct direct_io *direct, struct error *err);

/* Some FUSE and network file systems do not tell. That then compares as room for anything. */
#define SPACE_UNKNOWN UINT64_MAX

struct disk_space {
    uint64_t free_bytes; /* that a user other than root may still write */
    uint64_t total_bytes;
};

struct disk_space files_space(const char *folder);

/* Returns a file that keeps other brokers out of a log folder while it is open. Without locks, it
 * warns. */
int files_lock(const char *folder, struct error *err);

/* Turns ENGINE_AUTO into the engine that works. `why_not` has a code if io_uring does not. */
int files_choose_engine(enum io_engine *engine, struct error *why_not);

/* `core` is NULL for a tool that only makes blocking calls. */
int files_create(struct disk **out, struct core *core, enum io_engine engine, bool direct,
                 struct error *err);
/* For one of a core's several disks: if it hangs, its I/O takes no thread that the others need. */
int files_isolate(struct disk *disk, struct error *err);
/* Nothing may be in flight. */
void files_destroy(struct disk *disk);
