/* Generated input that lies on the GPU of sender.gpu. It repeats after the size of its ring. */
#pragma once

#include "payload/input.h"

int gpu_input_check(const struct conf *conf, struct error *err);
int gpu_input_open(struct input **out, struct core *core, const struct conf *conf,
                   struct error *err);
