#include "brokerd/group/allowance.h"

#define MESSAGES_MAX ((uint64_t)BATCH_MESSAGES_MAX * WINDOW_MAX)

/* An offer takes at most half, so that one can travel while the member works on another. */
uint64_t allowance_room(const struct allowance *allowance, const struct outlet *outlet)
{
    uint64_t pushed = outlet->pushed.position;
    uint64_t started = max_u64(outlet->ack.member.started, outlet->ack.confirmed.position);
    uint64_t room =
        allowance->messages - min_u64(allowance->messages, pushed - min_u64(pushed, started));
    return room < allowance->messages / 4 ? 0 : min_u64(room, divide_up(allowance->messages, 2));
}

void allowance_spend(struct allowance *allowance, const struct outlet *outlet,
                     const struct batch *batch)
{
    if (allowance->timed_end == 0)
        *allowance = (struct allowance){ allowance->messages, .timed_end = batch->end.position };
    allowance->was_used_up |= batch->count >= allowance_room(allowance, outlet);
}

void allowance_follow(struct allowance *allowance, const struct ack *ack, uint64_t now_ns)
{
    if (allowance->timed_end == 0 || ack->released < allowance->timed_end)
        return;
    if (allowance->pulled_ns == 0)
        allowance->pulled_ns = now_ns;
    uint64_t taken_ns = now_ns - allowance->pulled_ns;
    bool has_passed = max_u64(ack->member.passed, ack->confirmed.position) >= allowance->timed_end;
    /* One that has slowed down is given no more while it works off what it has. */
    if (!has_passed && taken_ns < 4 * ALLOWANCE_NS)
        return;
    if (taken_ns > ALLOWANCE_NS)
        allowance->messages = max_u64(allowance->messages * ALLOWANCE_NS / taken_ns, 1);
    else if (taken_ns <= ALLOWANCE_NS / 2 && allowance->was_used_up)
        allowance->messages = min_u64(2 * allowance->messages, MESSAGES_MAX);
    allowance->timed_end = 0;
}
