/* The memory that a broker would take, worked out before it starts. */
#pragma once

#include "daemon/role.h"

struct needs broker_needs(const struct conf *conf, const struct transport *transport,
                          unsigned rails);
