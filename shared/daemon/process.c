#include "daemon/process.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "daemon/rdma_events.h"
#include "transport/transport.h"

#define HEAP_BLOCK_BYTES_MAX (32 * MIB) /* the most that glibc allows */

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

void process_keep_heap(void)
{
    mallopt(M_MMAP_THRESHOLD, (int)HEAP_BLOCK_BYTES_MAX);
    mallopt(M_TRIM_THRESHOLD, (int)(2 * HEAP_BLOCK_BYTES_MAX));
}

void process_hold_hangups(bool holds)
{
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    pthread_sigmask(holds ? SIG_BLOCK : SIG_UNBLOCK, &hangup, NULL);
}
