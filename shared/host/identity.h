/* What a result records of the place where it was measured. */
#pragma once

#include "base/json.h"

/* { "name", "weir", "kernel", "libc", "cpu", "cpus" } */
json_t *identity_of_host(void);
/* The type of the file system that holds a path, such as "xfs", or NULL. */
json_t *identity_of_file_system(const char *path);
