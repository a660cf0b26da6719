/*
 * A receiver's own file, or its series of files. Each file of a series is named by the position of
 * its first message: "run.dat.00000000000000004096". All of this blocks. Only outfile_sync() may
 * run beside the rest.
 */
#pragma once

#include <pthread.h>

#include "payload/output.h"
#include "payload/outwatch.h"

struct outfile {
    const struct receiver_conf *conf;
    struct rotation_conf rotation;
    int fd; /* keeps its number from one file to the next */
    pthread_mutex_t sync_lock;
    int sync_failure; /* the kernel reports it only once */
    char path[PATH_MAX];
    struct bookmark bookmark;
    uint64_t begun_ns;
    struct content content; /* which says how open a file may be */
    struct outwatch watch;
};

bool outfile_rotates(const struct receiver_conf *conf);
/* The refusal for a file that this receiver did not begin. */
int outfile_refuse_foreign(const char *path, struct error *err);

/* Keeps other receivers away from a file that exists, and changes nothing. */
int outfile_init(struct outfile *file, const struct receiver_conf *conf, struct error *err);
void outfile_destroy(struct outfile *file);

int outfile_begin(struct outfile *file, const struct output_start *start, struct error *err);
/* How much more the present file should take. An empty one takes any first message. */
uint64_t outfile_room(const struct outfile *file);
int outfile_rotate(struct outfile *file, uint64_t position, struct error *err);
/* Counts bytes that are being written to `fd`. */
void outfile_count(struct outfile *file, const void *data, uint64_t bytes);
/* Fails too if the file is no longer at its path. */
int outfile_sync(struct outfile *file, struct error *err);
/* Whether the file is at its path, and holds what was written. */
int outfile_check(struct outfile *file, struct error *err);
