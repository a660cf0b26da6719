/*
 * A stream's folder: the file "identity", and segment files named by their sequence number, such
 * as "0000000000000002.segment". Everything here blocks.
 */
#pragma once

#include "base/path.h"
#include "reactor/disk.h"
#include "store/record.h"

#define IDENTITY_MAGIC 0x474f4c2d52494557 /* "WEIR-LOG" */

/* The start of the identity file's one block. The magic and the version never move. */
struct identity {
    uint64_t magic;     /*  0 */
    uint32_t version;   /*  8 */
    uint32_t checksum;  /* 12: of all that follows */
    struct id id;       /* 16 */
    uint64_t salt;      /* 32: known to no peer */
    struct shape shape; /* 40: no record is larger */
    /* Set after the end record is durable, so that the loss of the last segments shows. */
    uint64_t has_ended; /* 64 */
    struct mark end;    /* 72 */
};

_Static_assert(sizeof(struct identity) == 96, "changing this changes the disk format");

struct folder {
    struct disk *disk;
    const char *log_dir;
    char path[PATH_MAX - 64]; /* so that the name of any file in it fits */
};

struct file_path {
    char text[PATH_MAX];
};

/* Only names the folder. */
int folder_init(struct folder *folder, struct disk *disk, const char *log_dir, const char *stream,
                struct error *err);

/* Makes the folder and its identity durable. Gives -EEXIST if a stream is stored there. */
int folder_create(const struct folder *folder, const struct identity *identity, struct error *err);
/* Replaces the identity, all at once. */
int folder_write_identity(const struct folder *folder, const struct identity *identity);
/* Gives -ENOENT if no stream is stored there. */
int folder_read_identity(const struct folder *folder, struct identity *identity, struct error *err);

struct file_path folder_segment_path(const struct folder *folder, uint64_t sequence);
/* Returns an open, preallocated file whose name is durable. */
int folder_create_segment(const struct folder *folder, uint64_t sequence, uint64_t bytes,
                          struct error *err);
/* The sequence numbers, in order. The caller frees them. */
int folder_list_segments(const struct folder *folder, uint64_t **sequences, size_t *count,
                         struct error *err);
