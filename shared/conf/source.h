/* A configuration file's text. The caller frees what these give. */
#pragma once

#include "base/error.h"

#define SOURCE_BYTES_MAX MIB

/* `kind` is such as "configuration file". */
int source_read(const char *path, const char *kind, size_t limit, char **text, struct error *err);

/*
 * Makes it safe for libconfig. Version 1.5 wraps a whole number above 32 bits unless it ends in L,
 * drops all that follows an unclosed comment or quote, and exits the process on some includes.
 * Lines keep their numbers.
 */
int source_rewrite(const char *path, const char *raw, char **text, struct error *err);
