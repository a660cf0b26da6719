#include "daemon/client_role.h"

#include <stdlib.h>

static int exit_status_of(const struct error *outcome)
{
    switch (-outcome->code) {
    case 0:
        return EXIT_SUCCESS;
    case ERROR_CONFLICT:
        return EXIT_USAGE;
    case ERROR_INCOMPLETE:
        return EXIT_INCOMPLETE;
    default:
        return EXIT_FAILURE;
    }
}

static void on_done(void *owner, const struct error *outcome)
{
    struct role_host *host = owner;
    host->on_done(host, exit_status_of(outcome));
}

struct client_host client_role_host(struct role_host *host)
{
    return (struct client_host){
        .core = host->core,
        .conf = host->conf,
        .stats = host->stats,
        .find_transport = host->find_transport,
        .unix_offset_ns = host->unix_offset_ns,
        .on_done = on_done,
        .owner = host,
    };
}
