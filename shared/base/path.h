/* File paths. One that does not fit is an error, never a shorter path. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* The remedy for EROFS. A service sees most of the file system read-only. */
#define READ_ONLY_REMEDY "under systemd, name the folder in the unit's ReadWritePaths="

int path_format(char out[PATH_MAX], struct error *err, const char *format, ...) PRINTF_LIKE(3, 4);

/* The path itself, or the nearest folder above it that exists. It may be cut short for that. */
const char *path_nearest_existing(char *path);

/*
 * Like realpath(), for a path whose end may not exist yet. Returns false if nobody can tell where
 * it would lead.
 */
bool path_resolve(char out[PATH_MAX], const char *path);

/*
 * A list of paths is text with commas between them, in which "\," is a comma of a path. This takes
 * the next one and moves `*list` on. Returns false when none is left.
 */
bool path_list_next(const char **list, char out[PATH_MAX]);
/* Adds a path to a list, which starts empty and is cut short at `bytes`. */
void path_list_add(char *list, size_t bytes, const char *path);
unsigned path_list_count(const char *list);

bool path_is_folder(const char *path);
/* Whether both exist and are one file. Devices such as /dev/null and a terminal never count. */
bool path_is_same_file(const char *path, const char *other);
/* Whether it is the folder or lies in it. Both are as realpath() gives them. */
bool path_is_under(const char *path, const char *folder);
