/*
 * This file keeps a daemon's counter file in the runtime folder. If the file or the folder is
 * removed, as systemd does to /dev/shm at a user's last logout, it makes them again.
 */
#pragma once

#include <sys/stat.h>

#include "base/path.h"
#include "daemon/errand.h"

struct counter_file {
    char folder[PATH_MAX];
    char path[PATH_MAX];
    struct stat folder_status; /* at the start */

    struct daemon_core *cores;
    struct timer timer;
    struct errand renewal;
    pthread_barrier_t pause;
    int last_code;
};

/* Prepares the folder and sets `path`, for stats_create(). */
int counter_file_name(struct counter_file *file, struct error *err);
/* On the first core. The watch must stop before the cores are told to. */
void counter_file_watch(struct counter_file *file, struct daemon_core *cores);
void counter_file_stop(struct counter_file *file);
