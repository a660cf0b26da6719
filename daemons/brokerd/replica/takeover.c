#include "brokerd/replica/takeover.h"

#include "brokerd/replica/election.h"
#include "brokerd/replica/membership.h"

#define GRACE_NS SECOND

static struct stream_record make_first(const struct stream_view *view)
{
    const struct stream_record next = stream_record_after_both(&view->record, &view->stored);
    return (struct stream_record){ next.version, next.epoch, next.version,
                                   .first_version = next.version };
}

static void add_in_sync(struct stream_record *record, uint64_t broker)
{
    stream_record_add(record, broker);
    stream_record_set_in_sync(record, broker, true);
}

static struct stream_record choose_replicas(const struct replica *replica, bool is_trial)
{
    struct stream_record record = make_first(&replica->view);
    for (uint64_t broker = 0;
         record.count < replica_conf(replica)->replicas &&
         (broker = directory_choose(replica->directory, &record, is_trial)) != 0;)
        add_in_sync(&record, broker);
    return record;
}

void takeover_place(struct replica *replica)
{
    unsigned least = replica_conf(replica)->min_replicas;
    struct error err;
    if (directory_check_etcd(replica->directory, &err) < 0) {
        replica_wait(replica, STALL_ETCD, "it needs etcd to be placed: %s", err.text);
        return;
    }
    replica_wait_for_etcd(replica, "to be placed");
    if (!replica_may_propose(replica))
        return;
    struct stream_record record = choose_replicas(replica, true);
    if (record.count >= least)
        record = choose_replicas(replica, false);
    if (record.count >= least)
        replica_propose(replica, &record);
    else
        replica_wait(replica, STALL_REPLICAS,
                     "it needs %u brokers to start on (cluster.min_replicas), and %u can take it",
                     least, record.count);
}

void takeover_adopt(struct replica *replica)
{
    struct stream_record record = make_first(&replica->view);
    add_in_sync(&record, replica->identity);
    record.is_stored = true;
    replica_propose(replica, &record);
    replica_wait_for_etcd(replica, "to join the cluster");
}

/* Two brokers that cannot reach each other would take the stream in turn, as fast as etcd answers.
 */
static bool is_in_grace(struct replica *replica)
{
    const struct stream_view *view = &replica->view;
    return view->is_primary_unseen &&
           !replica_is_past(replica, view->replicas[0].down_ns + GRACE_NS);
}

/* One that may lack something itself needs the others in the set, as its witnesses. */
void takeover_promote(struct replica *replica)
{
    const struct stream_view *view = &replica->view;
    const struct report report = replica_report(replica);
    struct stream_record next = stream_record_next_epoch(&view->record);
    struct health healths[REPLICAS_MAX] = { [0].is_failing = report_is_whole(&report) &&
                                                             !report.is_unconfirmed };
    bool may_call = replica_agrees_with_etcd(replica);
    if (!may_call && replica_read(replica)) {
        replica_wait(
            replica, STALL_NO_PRIMARY,
            "its primary %s is down, and etcd has lost changes to its record, as after a restore "
            "from a "
            "backup; start that broker, or accept a gap with \"weir cluster promote %s BROKER\"",
            view->replicas[0].name, replica->stream->name);
        return;
    }
    stream_record_set_primary(&next, replica->identity);
    membership_drop_failing(&next, &view->record, healths, replica_conf(replica));
    if (may_call && !is_in_grace(replica) && replica_may_propose(replica)) {
        if (replica->etcd_error.code == 0) {
            stream_warning(replica->stream, "its primary %s is down; taking over",
                           view->replicas[0].name);
            counter_add(replica->stream->counters, COUNTER_takeovers, 1);
        }
        replica_propose(replica, &next);
    }
    replica_wait_for_etcd(replica, "to fail over");
}

void takeover_wait(struct replica *replica)
{
    const struct stream_view *view = &replica->view;
    char names[REPLICAS_MAX * (NAME_BYTES + 2)] = "";
    for (int i = 0; i < view->record.count; i++) {
        if (!stream_record_is_in_sync(&view->record, i))
            continue;
        if (view->replicas[i].is_up) {
            replica_wait(replica, STALL_ETCD,
                         "its primary %s is down, and %s needs etcd to fail over",
                         view->replicas[0].name, view->replicas[i].name);
            return;
        }
        text_append(names, sizeof(names), "%s%s", i > 0 ? ", " : "", view->replicas[i].name);
    }
    replica_wait(replica, STALL_NO_PRIMARY,
                 "every replica that is in sync is down (%s); start one, or accept a gap with "
                 "\"weir cluster promote %s BROKER\"",
                 names, replica->stream->name);
}

static int check_may_force(const struct replica *replica, struct error *err)
{
    const struct stream_view *view = &replica->view;
    const struct replica_status own = replica_store_status(replica->store);
    bool has_lost_changes = replica->has_read && !replica_agrees_with_etcd(replica);
    if (!stream_record_is_live(&view->record))
        return error_set(err, -ENOENT, "there is no such stream; \"weir stream list\" shows them");
    if (replica_check_able(replica, err) < 0 || !own.is_stored)
        return error_set(err, -ERROR_REFUSED,
                         "this broker has no copy of it that can be used; promote another");
    if (replica->stall == STALL_NO_PRIMARY || (replica->stall == STALL_ETCD && has_lost_changes))
        return 0;
    int route = membership_route(view);
    if (route < 0) {
        *err = replica->trouble;
        return error_code(err);
    }
    return error_set(err, -ERROR_REFUSED,
                     "%s is up and in sync, so it needs no promotion; if that one cannot serve it, "
                     "stop it first",
                     view->replicas[route].name);
}

int takeover_force(struct replica *replica, struct error *err)
{
    struct stream_record next =
        stream_record_after_both(&replica->view.record, &replica->view.stored);
    if (!replica_may_propose(replica))
        return 0;
    if (check_may_force(replica, err) < 0)
        return error_code(err);
    if (replica->etcd_error.code != 0 && directory_check_etcd(replica->directory, err) < 0)
        return error_code(err);
    if (stream_record_find(&next, replica->identity) < 0) {
        if (next.count == REPLICAS_MAX)
            stream_record_remove(&next, next.replicas[REPLICAS_MAX - 1]);
        stream_record_add(&next, replica->identity);
    }
    stream_record_set_primary(&next, replica->identity);
    next.in_sync = 1;
    next.is_stored = true;
    next.forced_epoch = next.epoch;
    stream_warning(replica->stream, "an operator promotes this replica, whatever it lacks");
    replica_propose(replica, &next);
    return 0;
}
