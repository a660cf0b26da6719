#include "brokerd/group/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "base/state.h"
#include "daemon/allocate.h"

enum stored_flag {
    STORED_SUSPECT = 1 << 0,
    STORED_RETRY = 1 << 1,
    STORED_PARKING = 1 << 2,
};

/* The stored form is one of these for each run, in order, and then an empty one at `next`. */
struct stored_run {
    uint64_t first;    /*  0 */
    uint64_t end;      /*  8 */
    uint64_t offset;   /* 16 */
    uint32_t attempts; /* 24 */
    uint32_t flags;    /* 28 */
};

_Static_assert(sizeof(struct stored_run) == 32, "changing this changes the disk format");

static const struct state_def run_states[] = {
    [RUN_WAITING] = { "waiting", TO(RUN_LEASED) | TO(RUN_PARKING) },
    [RUN_LEASED] = { "leased", TO(RUN_WAITING) | TO(RUN_PARKING) },
    [RUN_PARKING] = { "parking", 0 },
};

void ledger_init(struct ledger *ledger)
{
    *ledger = (struct ledger){ 0 };
    list_init(&ledger->runs);
}

void ledger_destroy(struct ledger *ledger)
{
    LIST_EACH(run, &ledger->runs, struct run, node)
        free(run);
}

static struct run *insert_after(struct ledger *ledger, struct list *node, const struct run *like)
{
    struct run *run = allocate(1, sizeof(*run));
    *run = *like;
    list_append(node->next, &run->node);
    list_init(&run->lease);
    ledger->counts[run->state]++;
    ledger->changes++;
    return run;
}

struct run *ledger_add(struct ledger *ledger, uint64_t first, uint64_t end, uint64_t offset)
{
    struct list *before = ledger->runs.previous;
    while (before != &ledger->runs && OWNER_OF(before, struct run, node)->first > first)
        before = before->previous;
    return insert_after(ledger, before,
                        &(struct run){ .first = first, .end = end, .offset = offset });
}

void ledger_move(struct ledger *ledger, struct run *run, enum run_state state)
{
    state_check_move(run_states, run->state, state);
    list_remove(&run->lease);
    ledger->counts[run->state]--;
    ledger->counts[state]++;
    run->state = state;
    ledger->changes++;
}

void ledger_remove(struct ledger *ledger, struct run *run)
{
    list_remove(&run->node);
    list_remove(&run->lease);
    ledger->counts[run->state]--;
    ledger->changes++;
    free(run);
}

static void drop_start(struct run *run, uint64_t count, uint64_t bytes)
{
    run->first += count;
    run->offset += bytes;
    run->link_position += count;
    run->link_offset += bytes;
}

void ledger_finish(struct ledger *ledger, struct run *run, uint64_t count, uint64_t bytes)
{
    ledger->changes++;
    if (count < run->end - run->first)
        drop_start(run, count, bytes);
    else
        ledger_remove(ledger, run);
}

void ledger_split(struct ledger *ledger, struct run *run, uint64_t count, uint64_t bytes)
{
    if (count >= run->end - run->first)
        return;
    struct run *rest = insert_after(ledger, &run->node, run);
    if (run->state == RUN_LEASED)
        list_append(run->lease.next, &rest->lease);
    drop_start(rest, count, bytes);
    run->end = rest->first;
}

void ledger_fail(struct ledger *ledger, struct run *run, uint32_t max_attempts)
{
    ASSERT(run->end == run->first + 1);
    run->is_suspect = true;
    ledger_move(ledger, run, ++run->attempts >= max_attempts ? RUN_PARKING : RUN_WAITING);
}

struct run *ledger_first(const struct ledger *ledger, enum run_state state)
{
    if (ledger->counts[state] == 0)
        return NULL;
    LIST_EACH(run, &ledger->runs, struct run, node)
        if (run->state == state)
            return run;
    return NULL;
}

struct run *ledger_find(const struct ledger *ledger, uint64_t position)
{
    LIST_EACH(run, &ledger->runs, struct run, node)
        if (run->end > position)
            return run->first <= position ? run : NULL;
    return NULL;
}

struct mark ledger_floor(const struct ledger *ledger)
{
    LIST_EACH(run, &ledger->runs, struct run, node)
        if (!run->is_retry && run->first < ledger->next.position)
            return (struct mark){ run->first, run->offset, 0 };
    return ledger->next;
}

uint32_t ledger_encode(const struct ledger *ledger, uint8_t *out)
{
    struct mark next = ledger->next;
    uint32_t bytes = 0;
    LIST_EACH(run, &ledger->runs, struct run, node) {
        if (run->first >= ledger->next.position)
            break;
        if (bytes + 2 * sizeof(struct stored_run) > LEDGER_BYTES_MAX) {
            next = (struct mark){ run->first, run->offset, 0 };
            break;
        }
        const struct stored_run stored = { run->first, run->end, run->offset, run->attempts,
                                           (run->is_suspect ? STORED_SUSPECT : 0U) |
                                               (run->is_retry ? STORED_RETRY : 0U) |
                                               (run->state == RUN_PARKING ? STORED_PARKING : 0U) };
        memcpy(out + bytes, &stored, sizeof(stored));
        bytes += sizeof(stored);
    }
    const struct stored_run last = { next.position, next.position, .offset = next.offset };
    memcpy(out + bytes, &last, sizeof(last));
    return bytes + (uint32_t)sizeof(last);
}

static struct stored_run stored_at(const uint8_t *data, uint64_t index)
{
    struct stored_run stored;
    memcpy(&stored, data + index * sizeof(stored), sizeof(stored));
    return stored;
}

static bool is_well_formed(const uint8_t *data, uint64_t count)
{
    for (uint64_t i = 0; i + 1 < count; i++) {
        const struct stored_run stored = stored_at(data, i);
        if (stored.first >= stored.end || stored.end > stored_at(data, i + 1).first ||
            ((stored.flags & (STORED_RETRY | STORED_PARKING)) != 0 &&
             stored.end != stored.first + 1))
            return false;
    }
    return count > 0;
}

static void restore(struct ledger *ledger, const struct stored_run *stored, struct mark floor)
{
    bool is_retry = (stored->flags & STORED_RETRY) != 0;
    if (stored->end <= floor.position && !is_retry)
        return;
    bool is_cut = stored->first < floor.position && !is_retry;
    struct run *run = ledger_add(ledger, is_cut ? floor.position : stored->first, stored->end,
                                 is_cut ? floor.offset : stored->offset);
    run->attempts = stored->attempts;
    run->is_suspect = (stored->flags & STORED_SUSPECT) != 0;
    run->is_retry = is_retry;
    if ((stored->flags & STORED_PARKING) != 0)
        ledger_move(ledger, run, RUN_PARKING);
}

bool ledger_decode(struct ledger *ledger, const uint8_t *data, uint64_t bytes)
{
    uint64_t count = bytes / sizeof(struct stored_run);
    if (bytes % sizeof(struct stored_run) != 0 || !is_well_formed(data, count))
        return false;
    for (uint64_t i = 0; i + 1 < count; i++) {
        const struct stored_run stored = stored_at(data, i);
        restore(ledger, &stored, ledger->next);
    }
    const struct stored_run last = stored_at(data, count - 1);
    if (last.first > ledger->next.position)
        ledger->next = (struct mark){ last.first, last.offset, 0 };
    return true;
}
