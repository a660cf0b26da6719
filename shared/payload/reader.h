/* The input that reads a descriptor: a file, a device, a FIFO, standard input or a command's
 * output. */
#pragma once

#include "payload/input.h"

int reader_open(struct input **out, struct core *core, const struct conf *conf, struct error *err);
