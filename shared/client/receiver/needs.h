/* The memory that a receiver would take, worked out before it starts. */
#pragma once

#include "daemon/role.h"

struct needs receiver_needs(const struct conf *conf, const struct transport *transport,
                            unsigned rails);
