#include "host/descriptors.h"

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#define SLICE_COUNT 256

static uint64_t limit_of_process(void)
{
    struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &limit);
    return min_u64(limit.rlim_cur, INT32_MAX);
}

/*
 * Counts the free numbers below `end`, until it has `wanted`. The kernel gives out the lowest
 * first, so it starts from the top, where the first few nearly always do.
 */
static uint64_t count_free(uint64_t end, uint64_t wanted)
{
    uint64_t count = 0;
    for (uint64_t step = min_u64(wanted, SLICE_COUNT); end > 0 && count < wanted;
         step = SLICE_COUNT) {
        struct pollfd slice[SLICE_COUNT];
        nfds_t size = min_u64(end, step);
        for (nfds_t i = 0; i < size; i++)
            slice[i] = (struct pollfd){ .fd = (int)--end };
        if (TEMP_FAILURE_RETRY(poll(slice, size, 0)) < 0)
            return wanted;
        for (nfds_t i = 0; i < size; i++)
            count += (slice[i].revents & POLLNVAL) != 0;
    }
    return count;
}

bool host_descriptors_are_scarce(void)
{
    return count_free(limit_of_process() / 4, 1) == 0;
}

int host_check_descriptors(uint64_t count, struct error *err)
{
    uint64_t limit = limit_of_process();
    if (count_free(limit, count) >= count)
        return 0;
    return error_set(
        err, -EMFILE,
        "nearly all of its %" PRIu64 " file descriptors are taken; " DESCRIPTORS_REMEDY, limit);
}
