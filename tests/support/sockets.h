/* Helps a test that speaks to a daemon over a socket of its own. */
#pragma once

#include <netinet/in.h>

#include "base/address.h"
#include "support/process.h"

/* Binds a socket to a free port on 127.0.0.1, and listens. Returns its address. */
struct sockaddr_in listen_on_loopback(int fd);
/* A socket that is connected to a broker with one address. */
int connect_to(const struct process *broker);
/* Where a broker with one address listens. */
struct address socket_address_of(const struct process *broker);
