/* The memory that a sender would take, worked out before it starts. */
#pragma once

#include "daemon/role.h"

struct needs sender_needs(const struct conf *conf, const struct transport *transport,
                          unsigned rails);
