/* The shm transport, within one host: control over a Unix socket, and pulls from sealed memfds. */
#pragma once

#include "transport/transport.h"

extern const struct transport shm_transport;
