/* A ZeroMQ output gives each message to a PUSH or a PUB socket. */
#pragma once

#include "payload/output.h"

/* In place of output_open(). */
int zeromq_output_open(struct output **out, struct core *core, const struct conf *conf,
                       struct error *err);
