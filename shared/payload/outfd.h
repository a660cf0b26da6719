/*
 * An output that is no file of the receiver's own: standard output, a FIFO, a character device or a
 * command. It cannot be cut back to a cursor. All of this blocks, and runs on the worker.
 */
#pragma once

#include "payload/command.h"
#include "payload/nowait.h"
#include "payload/outpipe.h"
#include "payload/outwatch.h"

struct outfd {
    const char *name; /* and the path, of one that has yet to be opened */
    int fd;
    struct nowait nowait;
    char *const *words; /* of a command, or NULL */
    struct command command;
    bool has_reader;
    bool is_fifo;
    struct outpipe pipe;
    struct outwatch watch; /* of standard output that is a regular file */
    bool has_had_messages; /* which may all have been empty */
    uint64_t written_bytes;
    uint32_t checksum; /* of those, if the file is watched */
    bool knows_size;   /* nothing else writes to that file */
    struct output_start start;
};

/* `fd` is standard output or -1, and `type` its mode or the path's. */
void outfd_init(struct outfd *out, const char *name, int fd, mode_t type, char *const *words);
/* A command that has not finished is sent SIGTERM, so that it takes no part for the whole. */
void outfd_destroy(struct outfd *out);

/* Waits for a FIFO's reader, or starts the command. Does nothing the second time. */
int outfd_open(struct outfd *out, struct error *err);
int outfd_begin(struct outfd *out, const struct output_start *start, struct error *err);
/* Counts bytes that are about to be written, and then those that have been. */
void outfd_sum(struct outfd *out, const void *data, uint64_t bytes);
int outfd_count(struct outfd *out, uint64_t bytes, struct error *err);
struct bookmark outfd_bookmark(const struct outfd *out);
/* The error for a reader that has left too soon. */
int outfd_fail_unread(struct outfd *out, struct error *err);
int outfd_close(struct outfd *out, enum output_closing closing, struct error *err);
