/*
 * The output that rebuilds a dataset. A write goes to the staging folder. A flush syncs the
 * finished items, puts them in place, and saves a checkpoint. So no file is seen before it is whole
 * and durable, and the checkpoint is never behind the cursor.
 */
#pragma once

#include "payload/output.h"

bool unpacker_is_needed(const struct receiver_conf *conf);
int unpacker_check(const struct conf *conf, struct error *err);
/* The folder is made only once the stream has said how open it may be. */
int unpacker_open(struct output **out, struct core *core, const struct conf *conf,
                  struct error *err);
