/* The output that writes a descriptor: a file or a series, a device, a pipe or a command. */
#pragma once

#include <sys/stat.h>

#include "payload/output.h"

int writer_open(struct output **out, struct core *core, const struct conf *conf, struct error *err);

/* Whether what is written to a file of this type stays there, and can be synced. */
static inline bool writer_keeps_data(mode_t mode)
{
    return S_ISREG(mode) || S_ISBLK(mode);
}
