/*
 * Generated input. Each byte depends only on its offset. No two 4 KiB blocks are alike and none
 * compresses, so neither a file system nor a link can make a run look faster than it is.
 */
#pragma once

#include "payload/input.h"

int generator_open(struct input **out, struct core *core, const struct conf *conf,
                   struct error *err);
/* The same, but it only cuts the messages, and leaves their bytes to the caller. */
int generator_open_blank(struct input **out, struct core *core, const struct conf *conf,
                         struct error *err);

/* The bytes at [offset, offset + bytes) of every generated stream. */
void generator_fill(uint8_t *data, uint64_t offset, uint64_t bytes);
/* The same bytes, for memory that this CPU will not read. */
void generator_fill_uncached(uint8_t *data, uint64_t offset, uint64_t bytes);
