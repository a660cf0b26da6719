#include "reactor/sums.h"

#include "base/checksum.h"
#include "reactor/sum_threads.h"

/* Below this, a core is done before another thread has woken. */
#define SHARED_BATCH_BYTES_MIN MIB
#define SHARE_BYTES (256 * KIB)
#define SHARES_MAX ((TEAM_THREADS_MAX + 1) * (SLICE_BYTES / SHARE_BYTES))

/* What one thread does at a time: some whole messages, or a part of one. */
struct share {
    struct batch_scan scan; /* from its start; then with its mismatch, or its part's checksum */
    uint32_t end;           /* after its last message; 0 for a part */
    uint64_t bytes;
    uint32_t factor; /* of a part */
    bool is_wrong;
};

struct slice {
    const struct batch *batch;
    bool verifies;
    unsigned count;
    atomic_uint next;
    _Atomic uint64_t helped_bytes;
    struct share shares[SHARES_MAX];
};

/* Describes the share that starts at `at`, moves that past it, and returns what it costs. */
static uint64_t cut_share(const struct batch *batch, struct batch_scan *at, struct share *share)
{
    uint64_t left = batch->table[at->message].bytes - at->bytes_seen;
    uint64_t cost = 0;
    *share = (struct share){ .scan = { .cursor = at->cursor, .message = at->message } };
    if (at->bytes_seen > 0 || left > SHARE_BYTES) {
        cost = share->bytes = min_u64(left, SHARE_BYTES);
        at->bytes_seen = share->bytes < left ? at->bytes_seen + (uint32_t)share->bytes : 0;
        at->message += share->bytes == left;
    } else {
        for (; at->message < batch->count && cost + batch->table[at->message].bytes <= SHARE_BYTES;
             at->message++) {
            share->bytes += batch->table[at->message].bytes;
            cost += max_u64(batch->table[at->message].bytes, MESSAGE_COST_BYTES);
        }
        share->end = at->message;
    }
    for (uint64_t rest = share->bytes; rest > 0;)
        rest -= batch_step(batch, &at->cursor, rest).bytes;
    return cost;
}

static void do_part(const struct batch *batch, struct share *share)
{
    for (uint64_t rest = share->bytes; rest > 0;) {
        const struct extent piece = batch_step(batch, &share->scan.cursor, rest);
        share->scan.checksum =
            checksum_extend(share->scan.checksum, extent_data(&piece), piece.bytes);
        rest -= piece.bytes;
    }
    share->factor = checksum_factor(share->bytes);
}

static void do_messages(const struct slice *slice, struct share *share)
{
    struct batch head = *slice->batch;
    uint64_t budget = UINT64_MAX;
    head.count = share->end;
    if (slice->verifies)
        share->is_wrong = batch_verify(&head, &share->scan, &budget) == BATCH_SCAN_MISMATCH;
    else
        batch_sum(&head, &share->scan, &budget);
}

static void do_shares(void *subject, bool is_helper)
{
    struct slice *slice = subject;
    for (unsigned i = 0; (i = atomic_fetch_add(&slice->next, 1)) < slice->count;) {
        struct share share = slice->shares[i]; /* its neighbours are in other CPUs' caches */
        if (share.end == 0)
            do_part(slice->batch, &share);
        else
            do_messages(slice, &share);
        slice->shares[i] = share;
        if (is_helper)
            atomic_fetch_add(&slice->helped_bytes, share.bytes);
    }
}

/* Moves the scan past a share that is done. Returns false at a message that is wrong. */
static bool join_share(const struct slice *slice, const struct share *share,
                       struct batch_scan *scan)
{
    if (share->end != 0) {
        *scan = share->scan;
        return !share->is_wrong;
    }
    struct message *message = &slice->batch->table[scan->message];
    scan->cursor = share->scan.cursor;
    scan->checksum = checksum_join(scan->checksum, share->scan.checksum, share->factor);
    scan->bytes_seen += (uint32_t)share->bytes;
    if (scan->bytes_seen < message->bytes)
        return true;
    if (!slice->verifies)
        message->checksum = scan->checksum;
    else if (message->checksum != scan->checksum)
        return false;
    *scan = (struct batch_scan){ .cursor = scan->cursor, .message = scan->message + 1 };
    return true;
}

static struct sum_team take_team(const struct core *core, const struct batch *batch,
                                 uint64_t budget)
{
    if (batch->bytes < SHARED_BATCH_BYTES_MIN || budget == 0)
        return (struct sum_team){ 0 };
    return sum_team_take(core->sum_team, batch->bytes / SHARE_BYTES - 1);
}

static enum batch_scan_result share_slice(const struct sum_team *team, const struct batch *batch,
                                          bool verifies, struct batch_scan *scan, uint64_t *budget,
                                          struct counters *counters)
{
    struct slice slice = { .batch = batch, .verifies = verifies };
    for (struct batch_scan at = *scan;
         at.message<batch->count && * budget> 0 && slice.count < SHARES_MAX;) {
        uint64_t cost = cut_share(batch, &at, &slice.shares[slice.count++]);
        *budget -= min_u64(*budget, divide_up(cost, team->count + 1));
    }
    sum_team_run(team, do_shares, &slice);
    counter_add(counters, COUNTER_bytes_summed_elsewhere, atomic_load(&slice.helped_bytes));
    for (unsigned i = 0; i < slice.count; i++)
        if (!join_share(&slice, &slice.shares[i], scan))
            return BATCH_SCAN_MISMATCH;
    return scan->message < batch->count ? BATCH_SCAN_MORE : BATCH_SCAN_DONE;
}

enum batch_scan_result core_sum(struct core *core, struct batch *batch, struct batch_scan *scan,
                                uint64_t *budget, struct counters *counters)
{
    if (core->sum_team == NULL || scan->message == batch->count)
        return batch_sum(batch, scan, budget);
    const struct sum_team team = take_team(core, batch, *budget);
    return team.count > 0 ? share_slice(&team, batch, false, scan, budget, counters)
                          : batch_sum(batch, scan, budget);
}

enum batch_scan_result core_verify(struct core *core, const struct batch *batch,
                                   struct batch_scan *scan, uint64_t *budget,
                                   struct counters *counters)
{
    if (core->sum_team == NULL || scan->message == batch->count)
        return batch_verify(batch, scan, budget);
    const struct sum_team team = take_team(core, batch, *budget);
    return team.count > 0 ? share_slice(&team, batch, true, scan, budget, counters)
                          : batch_verify(batch, scan, budget);
}
