/* The input that makes an archive of a dataset. An unchanged dataset gives the same bytes again. */
#pragma once

#include "payload/input.h"

bool packer_is_needed(const struct sender_conf *conf);
int packer_check(const struct conf *conf, struct error *err);
int packer_open(struct input **out, struct core *core, const struct conf *conf, struct error *err);
