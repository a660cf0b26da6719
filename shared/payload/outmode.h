/*
 * Keeps a copy from being more open to group or others than its source. To the source, those whom
 * an ACL of the copy names are others, and the copy's group bits are the most that they get.
 */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "base/resume.h"

/* The mode with which to create the file, or the top folder, that is to hold this content. */
mode_t outmode_of_file(const char *path, struct content content);
mode_t outmode_of_folder(const char *path, struct content content);
/* The bits that entries may keep: fewer where this top folder is more open than the source's. */
mode_t outmode_of_entries(int folder, struct content content);
/* Takes from an open file what its content does not allow. Leaves a device alone. */
int outmode_narrow(int fd, const char *name, struct content content, struct error *err);
