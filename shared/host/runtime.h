/* The folder for counter files and shm sockets: $WEIR_RUNTIME_DIR, or /dev/shm/weir-UID. */
#pragma once

#include <sys/stat.h>

#include "base/path.h"

/* Where the systemd units point that variable. */
#define SYSTEM_RUNTIME_DIR "/run/weir"

/* How often those who have a file there look whether it has been removed. */
#define RUNTIME_CHECK_NS (500 * MILLISECOND)

bool runtime_dir_is_chosen(void);
int runtime_dir_name(char path[PATH_MAX], struct error *err);
/* Fails for a default folder that is missing, or that another user could have filled. */
int runtime_dir_check(const char *path, struct error *err);
/* Also creates it, and checks that it can be written. */
int runtime_dir_prepare(char path[PATH_MAX], struct error *err);
/* The same for one that may have been removed. A new one gets the old one's owner and mode. */
int runtime_dir_restore(const struct stat *old, struct error *err);
