/* The input that reads a descriptor: a file, a device, a FIFO or standard input. */
#pragma once

#include "payload/input.h"

/* Returns 0 or -errno. */
int reader_open(struct input **out, struct core *core, const struct conf *conf);
