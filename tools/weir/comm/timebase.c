#include "weir/comm/timebase.h"

#include <math.h>

#include "base/clock.h"
#include "weir/comm/collectives.h"

#define TAG (UINT64_MAX - 1)
#define TRIPS_MIN 8
#define TRIPS_MAX 200

static void send_word(struct comm *comm, uint32_t rank, uint64_t word)
{
    struct comm_request request;
    comm_send(comm, &request, rank, TAG, &word, sizeof(word));
    comm_wait(comm, &request);
}

/* Gives 0 once the communicator is broken. */
static uint64_t receive_word(struct comm *comm, uint32_t rank)
{
    struct comm_request request;
    uint64_t word = 0;
    comm_receive(comm, &request, rank, TAG, &word, sizeof(word));
    return comm_wait(comm, &request) == 0 ? word : 0;
}

/* Each way is judged by its quickest message, which has waited least. A 0 ends the turn. */
static struct clock_reading ask(struct comm *comm, uint64_t duration_ns)
{
    int64_t lead_max_ns = INT64_MAX;
    int64_t lead_min_ns = INT64_MIN;
    uint64_t start_ns = clock_now_ns();
    uint64_t now_ns = start_ns;
    for (unsigned i = 0; i < TRIPS_MIN || (i < TRIPS_MAX && now_ns - start_ns < duration_ns); i++) {
        uint64_t asked_ns = clock_now_ns();
        send_word(comm, 0, 1);
        uint64_t told_ns = receive_word(comm, 0);
        now_ns = clock_now_ns();
        if ((int64_t)(told_ns - asked_ns) < lead_max_ns)
            lead_max_ns = (int64_t)(told_ns - asked_ns);
        if ((int64_t)(told_ns - now_ns) > lead_min_ns)
            lead_min_ns = (int64_t)(told_ns - now_ns);
    }
    send_word(comm, 0, 0);
    return (struct clock_reading){ start_ns + (now_ns - start_ns) / 2,
                                   lead_min_ns / 2 + lead_max_ns / 2 };
}

/* A barrier follows each turn, so that nobody waits for so long that a rank seems lost. */
struct clock_reading timebase_read(struct comm *comm, uint64_t duration_ns)
{
    struct clock_reading reading = { clock_now_ns(), 0 };
    for (uint32_t rank = 1; rank < comm_size(comm); rank++) {
        if (comm_rank(comm) == rank)
            reading = ask(comm, min_u64(duration_ns / comm_size(comm), 20 * MILLISECOND));
        while (comm_rank(comm) == 0 && receive_word(comm, rank) != 0)
            send_word(comm, rank, clock_now_ns());
        comm_barrier(comm);
    }
    return reading;
}

uint64_t timebase_convert(const struct timebase *timebase, uint64_t own_ns)
{
    const struct clock_reading *before = &timebase->before;
    const struct clock_reading *after = &timebase->after;
    double part = (double)(int64_t)(own_ns - before->own_ns) /
                  (double)max_u64(after->own_ns - before->own_ns, 1);
    return own_ns +
           (uint64_t)(before->lead_ns + llround(part * (double)(after->lead_ns - before->lead_ns)));
}
