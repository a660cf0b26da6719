/* A ZeroMQ input is a sender whose messages come from a PULL or a SUB socket. */
#pragma once

#include "client/sender/sender.h"

struct zeromq_input;

/* In place of input_open() and sender_start(). The sender stays the input's. */
int zeromq_input_start(struct zeromq_input **out, struct sender **sender,
                       const struct sender_setup *setup, struct error *err);
/* Once the host has heard the outcome. */
void zeromq_input_destroy(struct zeromq_input *input);
