/* A sender or a receiver runs as a daemon's role, with its outcome turned into an exit status. */
#pragma once

#include "client/client.h"
#include "daemon/role.h"

struct client_host client_role_host(struct role_host *host);
