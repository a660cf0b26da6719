#include "weir/comm/probe.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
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

struct lane {
    struct comm *comm;
    struct peer *peer;
    uint64_t duration_ns;
    struct task wake;
    struct region region;
    struct exposure *exposure;
    struct pull pulls[DEPTH];
};

static int tell(struct lane *lane, const void *data, uint64_t bytes)
{
    struct comm_request request;
    comm_send(lane->comm, &request, peer_rank(lane->peer), TAG, data, bytes);
    return comm_wait(lane->comm, &request);
}

static int hear(struct lane *lane, void *data, uint64_t bytes)
{
    struct comm_request request;
    comm_receive(lane->comm, &request, peer_rank(lane->peer), TAG, data, bytes);
    return comm_wait(lane->comm, &request);
}

/* Every ping holds 0, but for the last, which holds the result. */
static uint64_t ping(struct lane *lane)
{
    double trips_ns[TRIPS_MAX];
    uint64_t word = 0;
    size_t count = 0;
    for (uint64_t end_ns = clock_now_ns() + lane->duration_ns / 4, now_ns = 0;
         count < TRIPS_MIN || (count < TRIPS_MAX && now_ns < end_ns); count++) {
        now_ns = clock_now_ns();
        tell(lane, &word, sizeof(word));
        hear(lane, &word, sizeof(word));
        trips_ns[count] = (double)(clock_now_ns() - now_ns);
    }
    word = max_u64((uint64_t)median_of_numbers(trips_ns, count) / 2, 1);
    tell(lane, &word, sizeof(word));
    return word;
}

static uint64_t echo(struct lane *lane)
{
    uint64_t word = 0;
    while (hear(lane, &word, sizeof(word)) == 0 && word == 0)
        tell(lane, &word, sizeof(word));
    return word;
}

static void on_wake(struct task *task)
{
}

static int expose(struct lane *lane, enum exposure_use use)
{
    struct comm *comm = lane->comm;
    const struct exposure_request request = { &lane->region, 0, REGION_BYTES, use, &lane->wake };
    if (comm->error.code != 0)
        return comm->error.code;
    lane->exposure = comm->transport->expose(lane->peer->channel, &request);
    for (uint64_t since_ns = clock_now_ns(); !lane->exposure->ready;)
        if (comm_turn(comm, lane->peer, since_ns) < 0)
            break;
    return comm->error.code;
}

static void withdraw(struct lane *lane)
{
    if (lane->comm->error.code != 0)
        comm_close_channel(lane->peer);
    if (lane->exposure != NULL)
        lane->comm->transport->revoke(lane->exposure);
    lane->exposure = NULL;
}

static void lend(struct lane *lane)
{
    generator_fill(lane->region.base, comm_rank(lane->comm) * REGION_BYTES, REGION_BYTES);
    if (expose(lane, EXPOSE_SOURCE) == 0 &&
        tell(lane, &lane->exposure->descriptor, sizeof(struct descriptor)) == 0)
        hear(lane, NULL, 0);
    withdraw(lane);
}

/* Keeps DEPTH pulls in flight for a time, and then drains them. Returns the bytes a second. */
static double pull_for(struct lane *lane, struct descriptor source, uint32_t bytes,
                       uint64_t duration_ns)
{
    struct comm *comm = lane->comm;
    uint64_t start_ns = clock_now_ns();
    uint64_t moved_ns = start_ns;
    uint64_t pulled = 0;
    for (size_t i = 0; i < DEPTH && comm->error.code == 0; i++) {
        lane->pulls[i] = (struct pull){ source, i * bytes, lane->exposure,
                                        lane->region.base + i * bytes, .bytes = bytes };
        comm->transport->pull(lane->peer->channel, &lane->pulls[i]);
    }
    for (size_t flying = DEPTH; flying > 0 && comm_turn(comm, lane->peer, start_ns) == 0;) {
        LIST_EACH(pull, &lane->peer->pulled, struct pull, node) {
            list_remove(&pull->node);
            pulled += bytes;
            moved_ns = clock_now_ns();
            if (moved_ns - start_ns < duration_ns)
                comm->transport->pull(lane->peer->channel, pull);
            else
                flying--;
        }
        if (clock_now_ns() - moved_ns > comm->setup.timeout_ns)
            comm_fail(comm, -ETIMEDOUT,
                      "pulls from rank %" PRIu32 " do not end; check the MTU on the way",
                      peer_rank(lane->peer));
    }
    return (double)pulled / clock_seconds(clock_now_ns() - start_ns);
}

static void check_pulled(struct lane *lane, uint64_t bytes)
{
    uint8_t *expected = allocate(bytes, 1);
    generator_fill(expected, peer_rank(lane->peer) * REGION_BYTES, bytes);
    if (memcmp(expected, lane->region.base, bytes) != 0)
        comm_fail(lane->comm, -EBADMSG,
                  "what was pulled from rank %" PRIu32
                  " is wrong; suspect the network or the memory",
                  peer_rank(lane->peer));
    free(expected);
}

/* The pulls grow only as far as the link allows, so that a slow one is measured soon too. */
static double borrow(struct lane *lane)
{
    struct descriptor source = { 0 };
    uint32_t bytes = PULL_BYTES_MIN;
    double rate = 0;
    if (hear(lane, &source, sizeof(source)) == 0 && expose(lane, EXPOSE_DESTINATION) == 0) {
        uint64_t bytes_max = min_u64(PULL_BYTES_MAX, lane->peer->channel->pull_bytes_max);
        for (unsigned i = 0; i < 5; i++) {
            double affordable =
                pull_for(lane, source, bytes, 0) * clock_seconds(lane->duration_ns) / DEPTH;
            if (4 * (uint64_t)bytes <= bytes_max && 4.0 * bytes <= affordable)
                bytes *= 4;
        }
        rate = pull_for(lane, source, bytes, lane->duration_ns);
    }
    withdraw(lane);
    check_pulled(lane, (uint64_t)DEPTH * bytes);
    tell(lane, NULL, 0);
    return rate;
}

int comm_probe(struct comm *comm, uint32_t rank, uint64_t duration_ns, struct probe *probe)
{
    struct lane lane = { comm, &comm->peers[rank], .duration_ns = duration_ns };
    bool leads = comm_rank(comm) < rank;
    struct error err;
    task_init(&lane.wake, on_wake);
    if (comm->core->ops->map(comm->core, &lane.region, REGION_BYTES, comm->transport->shares_memory,
                             &err) < 0)
        return comm_fail(comm, err.code, "%s", err.text);
    memset(lane.region.base, 0, REGION_BYTES); /* so that no pull pays for the pages */
    tell(&lane, NULL, 0);
    hear(&lane, NULL, 0);
    probe->latency_ns = leads ? ping(&lane) : echo(&lane);
    if (!leads)
        lend(&lane);
    probe->bytes_per_second = borrow(&lane);
    if (leads)
        lend(&lane);
    task_cancel(&lane.wake);
    comm->core->ops->unmap(comm->core, &lane.region);
    return comm->error.code;
}
