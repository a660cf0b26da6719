/* A link chooses a channel for each pull, and repeats those whose rail has gone. */
#include "hop/link_internal.h"

static bool has_choice(const struct link *link)
{
    return link->rail_count > 1;
}

/* The channel with the fewest pulls in flight is the one that has been finishing them. */
static struct lane *choose_lane(struct rail *rail)
{
    struct lane *best = rail->lanes;
    for (struct lane *lane = best + 1; lane < rail->lanes + RAIL_CHANNELS_MAX; lane++)
        if (lane->is_open && lane->pulls < best->pulls)
            best = lane;
    return best;
}

static int aim(struct link *link, struct rail *rail, struct link_pull *pull, struct error *err)
{
    if (rail->state != RAIL_UP || rail_channel(rail)->pull_bytes_max < pull->source.bytes)
        return -EAGAIN;
    return imports_aim(&rail->imports, &pull->source, link->landing, pull->buffer, &pull->pull,
                       err);
}

/* Finds the rail that would finish the pull first, of those that can reach both of its ends. */
static int choose_rail(struct link *link, struct link_pull *pull, uint64_t now_ns,
                       struct rail **best, struct error *err)
{
    uint64_t best_ns = FOREVER;
    for (unsigned i = 0; i < link->rail_count; i++) {
        struct rail *rail = link->rails[i];
        int status = now_ns < rail->shunned_until_ns ? -EAGAIN : aim(link, rail, pull, err);
        if (status == -EAGAIN)
            continue;
        if (status < 0)
            return status;
        pace_forget_if_stale(&rail->pace, now_ns);
        uint64_t ns = pace_time_for(&rail->pace, pull->source.bytes, now_ns);
        if (ns < best_ns) {
            best_ns = ns;
            *best = rail;
        }
    }
    return best_ns == FOREVER ? -EAGAIN : 0;
}

static int post(struct link *link, struct link_pull *pull, bool may_shorten, struct error *err)
{
    struct rail *rail = link->rails[0];
    uint64_t now_ns = has_choice(link) ? core_now(link->core) : 0;
    int status = has_choice(link) ? choose_rail(link, pull, now_ns, &rail, err) : 0;
    if (status < 0 || (status = aim(link, rail, pull, err)) < 0)
        return status;
    if (has_choice(link)) {
        uint64_t allowed = pace_allowance(&rail->pace, pull->source.bytes);
        if (allowed == 0)
            return -EAGAIN;
        pull->source.bytes = may_shorten ? allowed : pull->source.bytes;
        pace_on_posted(&rail->pace, pull->source.bytes, now_ns);
    }
    struct lane *lane = choose_lane(rail);
    lane->pulls++;
    pull->pull.bytes = (uint32_t)pull->source.bytes;
    list_remove(&pull->node);
    list_append(&rail->pulls, &pull->node);
    link->transport->pull(lane->channel, &pull->pull);
    return 0;
}

int link_pull(struct link *link, struct link_pull *pull, struct error *err)
{
    if (!list_is_empty(&link->orphans))
        return -EAGAIN;
    pull->source.bytes = min_u64(pull->source.bytes, link_channel(link)->pull_bytes_max);
    list_init(&pull->node);
    return post(link, pull, true, err);
}

void link_resume(struct task *task)
{
    struct link *link = OWNER_OF(task, struct link, resume);
    struct error err;
    if (!link_is_open(link) || link->landing == NULL)
        return;
    LIST_EACH(pull, &link->orphans, struct link_pull, node) {
        int status = post(link, pull, false, &err);
        if (status < 0 && status != -EAGAIN)
            link_part(link, &err);
        if (status < 0)
            return;
    }
    task_defer(link->core, link->puller);
}

static void count_carried(struct lane *lane, uint64_t bytes)
{
    lane->untold_bytes += bytes;
    lane->rail->carried_bytes += bytes;
    cell_add(&lane->wire->bytes_in, bytes);
    link_note_untold(lane->rail->link, bytes);
}

struct mapped_range *link_map(struct link *link, const struct locator *source, uint64_t alignment)
{
    struct rail *rail = link->rails[0];
    if (link->transport->map == NULL || source->bytes < link->transport->mapped_bytes_min ||
        source->bytes < alignment || rail->state != RAIL_UP)
        return NULL;
    struct mapped_range *range = imports_map(&rail->imports, source);
    if (range != NULL && (uintptr_t)range->buffer.data % alignment != 0) {
        buffer_drop(&range->buffer);
        return NULL;
    }
    if (range != NULL)
        count_carried(rail->lanes, source->bytes);
    return range;
}

void link_on_pulled(struct channel *channel, struct pull *done)
{
    struct link_pull *pull = OWNER_OF(done, struct link_pull, pull);
    struct lane *lane = lane_of(channel);
    struct link *link = lane->rail->link;
    list_remove(&pull->node);
    lane->pulls--;
    if (has_choice(link))
        pace_on_pulled(&lane->rail->pace, done->bytes, core_now(link->core));
    if (!list_is_empty(&link->orphans))
        task_defer(link->core, &link->resume);
    count_carried(lane, done->bytes);
    if (link_is_open(link))
        link->flow->on_pulled(link->flow, pull);
}

void link_export(struct link *link, struct exports *exports)
{
    link->exports = exports;
    for (unsigned i = 0; i < link->rail_count; i++)
        rail_expose(link->rails[i]);
}

void link_land_in(struct link *link, const struct pool *pool, struct task *wake)
{
    link->landing = pool;
    link->puller = wake;
}

bool link_prepare(struct link *link)
{
    link->is_landing_wanted = true;
    for (unsigned i = 1; i < link->rail_count; i++)
        if (link->rails[i]->state == RAIL_UP)
            imports_prepare(&link->rails[i]->imports, link->landing);
    return imports_prepare(&link->rails[0]->imports, link->landing);
}
