/*
 * A stream's folder: the file "superblock", and segment files named by their sequence number, such
 * as "0000000000000002.segment". Everything here blocks.
 */
#pragma once

#include "base/path.h"
#include "reactor/disk.h"
#include "store/record.h"

struct folder {
    struct disk *disk;
    const char *log_dir;
    char path[PATH_MAX - 128]; /* so that the name of any file in it fits */
};

struct file_path {
    char text[PATH_MAX];
};

/* Only names the folder. */
int folder_init(struct folder *folder, struct disk *disk, const char *log_dir, const char *stream,
                struct error *err);

/* Whether a stream's folder would have a file of this name. */
bool folder_owns_name(const char *name);

/* Returns 1 if it holds a stream or the remains of one, 0 if not, or -errno. */
int folder_is_taken(const struct folder *folder);

/* Makes the folder and its superblock durable. Gives -EEXIST if it holds anything else. */
int folder_create(const struct folder *folder, const struct superblock *superblock,
                  struct error *err);
/* Makes the superblock, and the names in and of the folder, durable as they are. */
int folder_sync(const struct folder *folder, struct error *err);
/* Makes the names in it durable. */
int folder_sync_names(const struct folder *folder, struct error *err);
/* The stream is gone in one step, and then its files are removed. */
int folder_delete(const struct folder *folder, struct error *err);
/* Removes the files of a stream whose deletion was cut short, if this is one. */
void folder_finish_deleting(const struct folder *folder);

/* Returns which copy it took, 0 or 1. Gives -ENOENT if no stream is stored there. */
int folder_read_superblock(const struct folder *folder, struct superblock *superblock,
                           struct error *err);
/* Returns the file, open for writing. */
int folder_open_superblock(const struct folder *folder, struct error *err);
/* `*whole_copy` is replaced last. Even after a failure, it names a copy that is whole. */
int folder_write_superblock(const struct folder *folder, int file,
                            const struct superblock *superblock, unsigned *whole_copy,
                            struct error *err);

/* Writes the second copy, and does not sync it. The first must be durable. Returns 0 or -errno. */
int folder_mark_settled(const struct folder *folder, int file, const struct superblock *superblock,
                        uint64_t last_record);
/* Whether the second copy has that mark, and is otherwise the same as the first. */
bool folder_is_settled(const struct folder *folder, int file, const struct superblock *first,
                       uint64_t *last_record);

struct file_path folder_superblock_path(const struct folder *folder);
struct file_path folder_segment_path(const struct folder *folder, uint64_t sequence);
/* Of a segment that is being laid out anew; see segment_draft.h. */
struct file_path folder_draft_path(const struct folder *folder);
void folder_remove_draft(const struct folder *folder);
/* Returns an open, preallocated file whose name is durable. */
int folder_create_segment(const struct folder *folder, uint64_t sequence, uint64_t bytes,
                          struct error *err);
/*
 * The same, from the file of a segment that retention has let go. Its blocks have been written, so
 * a sync no longer changes the file system's records. One of another size is removed instead, and
 * so is one that has a second name, such as a backup's.
 */
int folder_recycle_segment(const struct folder *folder, uint64_t old_sequence, uint64_t sequence,
                           uint64_t bytes);
/* Makes a segment durable, after cutting it if it is longer than `bytes`. */
int folder_sync_segment(const struct folder *folder, uint64_t sequence, uint64_t bytes,
                        struct error *err);
int folder_remove_segment(const struct folder *folder, uint64_t sequence, struct error *err);
/* The sequence numbers from `first` on, in order. The caller frees them. */
int folder_list_segments(const struct folder *folder, uint64_t first, uint64_t **sequences,
                         size_t *count, struct error *err);
