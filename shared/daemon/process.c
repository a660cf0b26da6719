#include "daemon/process.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "daemon/rdma_events.h"
#include "transport/transport.h"

static void raise_limit(__rlimit_resource_t resource)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0)
        setrlimit(resource, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static void set_variable(const char *name, const char *value)
{
    setenv(name, value, false);
}

void process_prepare(void)
{
    transport_hooks = (struct transport_hooks){ set_variable, rdma_events_watch };
    raise_limit(RLIMIT_MEMLOCK);
}

void process_raise_file_limit(void)
{
    raise_limit(RLIMIT_NOFILE);
}
