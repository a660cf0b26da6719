/* An output that copies each batch to the GPU of receiver.gpu, where later ones overwrite it. */
#pragma once

#include "payload/output.h"

int gpu_output_check(const struct conf *conf, struct error *err);
int gpu_output_open(struct output **out, struct core *core, const struct conf *conf,
                    struct error *err);
