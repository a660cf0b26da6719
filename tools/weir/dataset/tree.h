/* A tree of generated files. A marker in it says what it holds, and whether it was finished. */
#pragma once

#include "base/error.h"

struct tree_options {
    uint64_t depth;
    uint64_t width;
    uint64_t files;
    uint64_t file_bytes;
    const char *manifest;    /* names the files in place of the first three; may be NULL */
    const char *export_path; /* for a list of them; may be NULL */
};

/* Fails with -ERROR_CONFLICT if the folder holds anything else. */
int tree_create(const struct tree_options *wanted, const char *folder, struct error *err);
