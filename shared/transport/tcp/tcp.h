/* The tcp transport: the owner answers a pull straight from the exposed buffer. */
#pragma once

#include "transport/transport.h"

extern const struct transport tcp_transport;
