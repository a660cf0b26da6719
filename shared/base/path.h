/* File paths. One that does not fit is an error, never a shorter path. */
#pragma once

#include <limits.h>

#include "base/error.h"

int path_format(char out[PATH_MAX], struct error *err, const char *format, ...) PRINTF_LIKE(3, 4);
