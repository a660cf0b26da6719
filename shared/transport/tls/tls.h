/* The tls transport is tcp inside TLS 1.3, with a secret that is derived from the shared key. */
#pragma once

#include "transport/transport.h"

extern const struct transport tls_transport;
