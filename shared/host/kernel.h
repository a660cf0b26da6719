/* The kernel's text files, in /sys and /proc. */
#pragma once

#include "base/util.h"

#define KERNEL_LINE_BYTES 256

/* Each returns false where there is no such file, or it holds something else. */
bool kernel_read_line(char line[KERNEL_LINE_BYTES], const char *folder, const char *name);
bool kernel_read_number(uint64_t *value, const char *folder, const char *name);
/* For a file of several. Each line comes without its newline. */
void kernel_each_line(const char *folder, const char *name, void (*take)(char *line, void *context),
                      void *context);

/* A number that differs each time that the host starts, or 0 where /proc does not tell. */
uint64_t kernel_boot_id(void);
