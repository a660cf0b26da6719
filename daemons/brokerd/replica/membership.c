#include "brokerd/replica/membership.h"

#include "base/clock.h"

int membership_route(const struct stream_view *view)
{
    for (int i = 0; i < view->record.count; i++)
        if (stream_record_is_in_sync(&view->record, i) && view->replicas[i].is_up &&
            (i == 0 || view->replicas[i].has_etcd))
            return i;
    return -1;
}

static uint64_t away_since(const struct broker_view *broker, uint64_t failing_ns)
{
    return min_u64(broker->is_up ? FOREVER : broker->down_ns, failing_ns);
}

/* A stream that cannot go on without a replica waits less for it. */
uint64_t membership_judge(struct health *healths, const struct stream_view *view,
                          const uint64_t *failing_ns, const struct conf *conf, uint64_t now_ns)
{
    uint64_t patience_ns = conf->cluster.replace_after_ns;
    uint64_t due_ns = FOREVER;
    unsigned working = 0;
    for (unsigned i = 0; i < view->record.count; i++)
        working += away_since(&view->replicas[i], failing_ns[i]) == FOREVER;
    if (working < conf->cluster.min_replicas && patience_ns != FOREVER)
        patience_ns = min_u64(patience_ns, conf->pipeline.peer_timeout_ns);
    for (unsigned i = 0; i < view->record.count; i++) {
        const struct broker_view *broker = &view->replicas[i];
        uint64_t lost_ns = clock_after(away_since(broker, failing_ns[i]), patience_ns);
        healths[i] = (struct health){ .is_failing = failing_ns[i] != FOREVER || broker->is_gone,
                                      .is_lost = now_ns >= lost_ns || broker->is_gone,
                                      .is_gone = broker->is_gone,
                                      .is_draining = broker->is_draining };
        if (!healths[i].is_lost)
            due_ns = min_u64(due_ns, lost_ns);
    }
    return due_ns;
}

static bool stays(const struct health *health)
{
    return !health->is_lost && !health->is_draining;
}

static unsigned count_staying(const struct stream_record *record, const struct health *healths)
{
    unsigned count = 0;
    for (unsigned i = 0; i < record->count; i++)
        count += stays(&healths[i]);
    return count;
}

bool membership_wants_spare(const struct stream_record *record, const struct health *healths,
                            const struct cluster_conf *conf)
{
    return count_staying(record, healths) < conf->replicas && record->count < REPLICAS_MAX;
}

static bool is_in_sync(const struct stream_record *record, uint64_t replica)
{
    return stream_record_is_in_sync(record, stream_record_find(record, replica));
}

void membership_drop_failing(struct stream_record *next, const struct stream_record *record,
                             const struct health *healths, const struct cluster_conf *conf)
{
    for (unsigned i = 0; i < record->count; i++)
        if ((healths[i].is_failing || healths[i].is_lost) &&
            record->replicas[i] != next->replicas[0] &&
            stream_record_count_in_sync(next) > conf->min_replicas)
            stream_record_set_in_sync(next, record->replicas[i], false);
}

/* How many of the replicas stay, how many of those are well, and how many of those in sync. */
struct census {
    unsigned staying;
    unsigned working;
    unsigned sound;
};

static bool works(const struct health *health)
{
    return stays(health) && !health->is_failing;
}

/* One that works is not given up for one that fails, which it may have been added to replace. */
static bool may_leave(const struct health *health, bool in_sync, struct census census,
                      const struct cluster_conf *conf)
{
    if (!in_sync && works(health))
        return census.working > conf->replicas;
    if (!in_sync)
        return health->is_gone || health->is_draining ||
               census.staying >= conf->replicas + (unsigned)stays(health);
    if (health->is_draining)
        return census.sound >= max_u64(conf->min_replicas, min_u64(conf->replicas, census.staying));
    return census.sound > conf->replicas;
}

static void remove_unneeded(struct stream_record *next, const struct stream_record *record,
                            const struct health *healths, unsigned added, bool may_shrink,
                            const struct cluster_conf *conf)
{
    struct census census = { count_staying(record, healths) + added, added, 0 };
    for (unsigned i = 0; i < record->count; i++) {
        census.working += works(&healths[i]);
        census.sound += works(&healths[i]) && is_in_sync(next, record->replicas[i]);
    }
    for (unsigned i = record->count; i-- > 1;) {
        bool in_sync = is_in_sync(next, record->replicas[i]);
        if ((in_sync && !may_shrink) || !may_leave(&healths[i], in_sync, census, conf))
            continue;
        stream_record_remove(next, record->replicas[i]);
        census.staying -= stays(&healths[i]);
        census.working -= works(&healths[i]);
        census.sound -= works(&healths[i]) && in_sync;
    }
}

bool membership_plan(struct stream_record *next, const struct stream_record *record,
                     const struct health *healths, uint64_t spare, bool may_shrink,
                     const struct cluster_conf *conf)
{
    const struct stream_record unchanged = *next = stream_record_next(record);
    for (unsigned i = 1; i < record->count; i++)
        if (healths[i].has_caught_up)
            stream_record_set_in_sync(next, record->replicas[i], true);
    if (may_shrink)
        membership_drop_failing(next, record, healths, conf);
    if (spare != 0)
        stream_record_add(next, spare);
    remove_unneeded(next, record, healths, spare != 0, may_shrink, conf);
    return !stream_record_equal(next, &unchanged);
}

static bool has_follower_to_serve(const struct stream_view *view)
{
    for (int i = 1; i < view->record.count; i++)
        if (view->replicas[i].is_up && !view->replicas[i].is_draining &&
            (!stream_record_is_in_sync(&view->record, i) || view->replicas[0].is_draining))
            return true;
    return false;
}

/* Its in-sync replicas may differ beyond what is committed, and can all be made level. */
static bool can_be_settled(const struct stream_view *view)
{
    for (int i = 1; i < view->record.count; i++)
        if (stream_record_is_in_sync(&view->record, i) && !view->replicas[i].is_up)
            return false;
    return view->settled_version != 0 && view->settled_version != view->record.version;
}

bool membership_needs_primary(struct directory *directory, const struct stream_view *view,
                              const struct conf *conf, uint64_t now_ns, uint64_t *due_ns)
{
    const struct stream_record *record = &view->record;
    struct health healths[REPLICAS_MAX] = { 0 };
    uint64_t failing_ns[REPLICAS_MAX];
    struct stream_record next;
    int route = membership_route(view);
    if (route < 0 || record->replicas[route] != directory_identity(directory))
        return false;
    memset(failing_ns, 0xff, sizeof(failing_ns));
    *due_ns = min_u64(*due_ns, membership_judge(healths, view, failing_ns, conf, now_ns));
    if (route > 0)
        return healths[0].is_lost;
    uint64_t spare = membership_wants_spare(record, healths, &conf->cluster)
                         ? directory_choose(directory, record, true)
                         : 0;
    return !stream_record_equal(record, &view->stored) || has_follower_to_serve(view) ||
           can_be_settled(view) ||
           membership_plan(&next, record, healths, spare, true, &conf->cluster);
}

bool membership_is_epoch_missing(const struct stream_view *view, uint64_t identity)
{
    return stream_record_find(&view->record, identity) > 0 &&
           view->record.epoch > view->stored.epoch &&
           stream_record_follows(&view->record, &view->stored);
}

static bool has_one_in_sync_answered(const struct stream_view *view)
{
    for (int i = 0; i < view->record.count; i++)
        if (stream_record_is_in_sync(&view->record, i) && view->replicas[i].has_answered)
            return true;
    return false;
}

/* Until an in-sync replica is known to be up, an operator may yet want it. */
bool membership_has_dropped(const struct stream_view *view, uint64_t identity)
{
    const struct stream_record *record = &view->record;
    return stream_record_equal(record, &view->stored) &&
           (record->is_deleted ||
            (stream_record_find(record, identity) < 0 && has_one_in_sync_answered(view)));
}
