/* File paths. One that does not fit is an error, never a shorter path. */
#pragma once

#include <limits.h>

#include "base/error.h"

int path_format(char out[PATH_MAX], struct error *err, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether both exist and are one file. Devices such as /dev/null and a terminal never count. */
bool path_is_same_file(const char *path, const char *other);
