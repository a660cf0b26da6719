#include "weir/comm/probe.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "payload/generator.h"
#include "weir/comm/internal.h"
#include "weir/common/sort.h"

#define TAG UINT64_MAX
#define TRIPS_MIN 5
#define TRIPS_MAX 1000
#define DEPTH 8
#define PULL_BYTES_MIN (4 * KIB)
#define PULL_BYTES_MAX MIB
#define REGION_BYTES (DEPTH * PULL_BYTES_MAX)

struct probe_run {
    struct comm *comm;
    struct peer *peer;
    uint64_t duration_ns;
    struct task wake;
    struct region region;
    struct exposure *exposure;
    struct pull pulls[DEPTH];
};

static int tell(struct probe_run *run, const void *data, uint64_t bytes)
{
    struct comm_request request;
    comm_send(run->comm, &request, peer_rank(run->peer), TAG, data, bytes);
    return comm_wait(run->comm, &request);
}

static int hear(struct probe_run *run, void *data, uint64_t bytes)
{
    struct comm_request request;
    comm_receive(run->comm, &request, peer_rank(run->peer), TAG, data, bytes);
    return comm_wait(run->comm, &request);
}

/* Every ping holds 0, but for the last, which holds the result. */
static uint64_t ping(struct probe_run *run)
{
    double trips_ns[TRIPS_MAX];
    uint64_t word = 0;
    size_t count = 0;
    for (uint64_t end_ns = clock_now_ns() + run->duration_ns / 4, now_ns = 0;
         count < TRIPS_MIN || (count < TRIPS_MAX && now_ns < end_ns); count++) {
        now_ns = clock_now_ns();
        tell(run, &word, sizeof(word));
        hear(run, &word, sizeof(word));
        trips_ns[count] = (double)(clock_now_ns() - now_ns);
    }
    word = max_u64((uint64_t)median_of_numbers(trips_ns, count) / 2, 1);
    tell(run, &word, sizeof(word));
    return word;
}

static uint64_t echo(struct probe_run *run)
{
    uint64_t word = 0;
    while (hear(run, &word, sizeof(word)) == 0 && word == 0)
        tell(run, &word, sizeof(word));
    return word;
}

static void on_wake(struct task *task)
{
}

static int expose(struct probe_run *run, enum exposure_use use)
{
    struct comm *comm = run->comm;
    const struct exposure_request request = { &run->region, 0, REGION_BYTES, use, &run->wake };
    if (comm->error.code != 0)
        return comm->error.code;
    run->exposure = comm->transport->expose(run->peer->channel, &request);
    for (uint64_t since_ns = clock_now_ns(); !run->exposure->ready;)
        if (comm_turn(comm, run->peer, since_ns) < 0)
            break;
    return comm->error.code;
}

static void withdraw(struct probe_run *run)
{
    if (run->comm->error.code != 0)
        comm_close_channel(run->peer);
    if (run->exposure != NULL)
        run->comm->transport->revoke(run->exposure);
    run->exposure = NULL;
}

static void serve_pulls(struct probe_run *run)
{
    generator_fill(run->region.base, comm_rank(run->comm) * REGION_BYTES, REGION_BYTES);
    if (expose(run, EXPOSE_SOURCE) == 0 &&
        tell(run, &run->exposure->descriptor, sizeof(struct descriptor)) == 0)
        hear(run, NULL, 0);
    withdraw(run);
}

/* Keeps DEPTH pulls in flight for a time, and then drains them. Returns the bytes a second. */
static double pull_for(struct probe_run *run, struct descriptor source, uint32_t bytes,
                       uint64_t duration_ns)
{
    struct comm *comm = run->comm;
    uint64_t start_ns = clock_now_ns();
    uint64_t moved_ns = start_ns;
    uint64_t pulled = 0;
    for (size_t i = 0; i < DEPTH && comm->error.code == 0; i++) {
        run->pulls[i] = (struct pull){ source, i * bytes, run->exposure,
                                       run->region.base + i * bytes, .bytes = bytes };
        comm->transport->pull(run->peer->channel, &run->pulls[i]);
    }
    for (size_t flying = DEPTH; flying > 0 && comm_turn(comm, run->peer, start_ns) == 0;) {
        LIST_EACH(pull, &run->peer->pulled, struct pull, node) {
            list_remove(&pull->node);
            pulled += bytes;
            moved_ns = clock_now_ns();
            if (moved_ns - start_ns < duration_ns)
                comm->transport->pull(run->peer->channel, pull);
            else
                flying--;
        }
        if (clock_now_ns() - moved_ns > comm->setup.timeout_ns)
            comm_fail(comm, -ETIMEDOUT,
                      "pulls from rank %" PRIu32 " do not end; check the MTU on the way",
                      peer_rank(run->peer));
    }
    return (double)pulled / clock_seconds(clock_now_ns() - start_ns);
}

static void check_pulled(struct probe_run *run, uint64_t bytes)
{
    uint8_t *expected = allocate(bytes, 1);
    generator_fill(expected, peer_rank(run->peer) * REGION_BYTES, bytes);
    if (memcmp(expected, run->region.base, bytes) != 0)
        comm_fail(run->comm, -EBADMSG,
                  "what was pulled from rank %" PRIu32
                  " is wrong; suspect the network or the memory",
                  peer_rank(run->peer));
    free(expected);
}

/* The pulls grow only as far as the link allows, so that a slow one is measured soon too. */
static double time_pulls(struct probe_run *run)
{
    struct descriptor source = { 0 };
    uint32_t bytes = PULL_BYTES_MIN;
    double rate = 0;
    if (hear(run, &source, sizeof(source)) == 0 && expose(run, EXPOSE_DESTINATION) == 0) {
        uint64_t bytes_max = min_u64(PULL_BYTES_MAX, run->peer->channel->pull_bytes_max);
        for (unsigned i = 0; i < 5; i++) {
            double affordable =
                pull_for(run, source, bytes, 0) * clock_seconds(run->duration_ns) / DEPTH;
            if (4 * (uint64_t)bytes <= bytes_max && 4.0 * bytes <= affordable)
                bytes *= 4;
        }
        rate = pull_for(run, source, bytes, run->duration_ns);
    }
    withdraw(run);
    check_pulled(run, (uint64_t)DEPTH * bytes);
    tell(run, NULL, 0);
    return rate;
}

int comm_probe(struct comm *comm, uint32_t rank, uint64_t duration_ns, struct probe *probe)
{
    struct probe_run run = { comm, &comm->peers[rank], .duration_ns = duration_ns };
    bool leads = comm_rank(comm) < rank;
    struct error err;
    task_init(&run.wake, on_wake);
    if (comm->core->ops->map(comm->core, &run.region, REGION_BYTES,
                             transport_sharing(comm->transport), &err) < 0)
        return comm_fail(comm, err.code, "%s", err.text);
    memset(run.region.base, 0, REGION_BYTES); /* so that no pull pays for the pages */
    tell(&run, NULL, 0);
    hear(&run, NULL, 0);
    probe->latency_ns = leads ? ping(&run) : echo(&run);
    if (!leads)
        serve_pulls(&run);
    probe->bytes_per_second = time_pulls(&run);
    if (leads)
        serve_pulls(&run);
    task_cancel(&run.wake);
    comm->core->ops->unmap(comm->core, &run.region);
    return comm->error.code;
}
