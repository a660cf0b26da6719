#include "brokerd/replica/replica.h"

#include <stdarg.h>
#include <stdio.h>

#define RETRY_NS (250 * MILLISECOND)
/* A call that takes longer is worth a word. */
#define SLOW_CALL_NS (500 * MILLISECOND)

static void on_timer(struct timer *timer)
{
    stream_wake(OWNER_OF(timer, struct replica, timer)->stream);
}

void replica_init(struct replica *replica, struct queue *queue)
{
    struct stream_context *stream = queue->stream;
    struct directory *directory = stream->broker->setup.directory;
    *replica = (struct replica){ stream,
                                 queue->store,
                                 queue,
                                 directory,
                                 directory_identity(directory),
                                 .seen_changes = UINT64_MAX,
                                 .call = { .core = stream->core, .wake = &stream->pump } };
    timer_init(&replica->timer, on_timer);
}

void replica_destroy(struct replica *replica)
{
    ASSERT(!replica->call.is_running);
    timer_cancel(replica->stream->core, &replica->timer);
}

bool replica_is_past(struct replica *replica, uint64_t time_ns)
{
    if (replica_now(replica) >= time_ns)
        return true;
    if (time_ns != FOREVER &&
        (!list_is_linked(&replica->timer.node) || time_ns < replica->timer.due_ns))
        timer_set(replica->stream->core, &replica->timer, time_ns);
    return false;
}

static void take_view(struct replica *replica)
{
    const struct stream_record before = replica->view.record;
    uint64_t revision = replica->view.revision;
    replica->seen_changes = directory_changes(replica->directory);
    directory_view(replica->directory, replica->stream->name, &replica->view);

    replica->knows_spare = false;
    replica->has_read &=
        stream_record_equal(&before, &replica->view.record) && revision == replica->view.revision;
    if (replica->view.revision != replica->proposal_revision)
        replica->proposal = (struct stream_record){ 0 };
}

/* It may yet count after a call has failed, so acks must go on waiting for that replica. */
static bool adds_to_in_sync(const struct replica *replica)
{
    const struct stream_record *record = &replica->view.record;
    const struct stream_record *proposal = &replica->proposal;
    for (int i = 0; i < proposal->count && record->replicas[0] == replica->identity; i++)
        if (stream_record_is_in_sync(proposal, i) &&
            !stream_record_is_in_sync(record, stream_record_find(record, proposal->replicas[i])))
            return true;
    return false;
}

static void end_call(struct replica *replica)
{
    bool has_failed = replica->call.error.code != 0;
    replica->awaits_call = false;
    replica->etcd_error = replica->call.error;
    replica->retry_ns = has_failed ? replica_now(replica) + RETRY_NS : 0;
    take_view(replica);
    if (replica->is_reading)
        replica->has_read = !has_failed && !replica->is_read_stale;
    else if (!has_failed || !adds_to_in_sync(replica))
        replica->proposal = (struct stream_record){ 0 };
}

static bool may_call(struct replica *replica)
{
    return !replica->awaits_call && !replica->stream->broker->is_stopping &&
           replica_is_past(replica, replica->retry_ns);
}

static void begin_call(struct replica *replica, bool is_reading)
{
    replica->awaits_call = true;
    replica->is_reading = is_reading;
    replica->is_read_stale = false;
    replica->retry_ns = replica_now(replica);
    if (is_reading)
        directory_read(replica->directory, &replica->call, replica->stream->name);
    else
        directory_swap(replica->directory, &replica->call, replica->stream->name,
                       &replica->proposal, replica->proposal_revision);
}

void replica_refresh(struct replica *replica)
{
    replica->stall = STALL_NONE;
    replica->trouble.code = 0;
    if (replica->awaits_call && !replica->call.is_running)
        end_call(replica);
    else if (replica->seen_changes != directory_changes(replica->directory))
        take_view(replica);
    if (replica->proposal.version != 0 && may_call(replica))
        begin_call(replica, false);
}

void replica_wait(struct replica *replica, enum stall stall, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(replica->trouble.text, sizeof(replica->trouble.text), format, arguments);
    va_end(arguments);
    replica->trouble.code = -ERROR_AWAY;
    replica->stall = stall;
}

void replica_wait_for_etcd(struct replica *replica, const char *purpose)
{
    if (replica->etcd_error.code != 0)
        replica_wait(replica, STALL_ETCD, "it needs etcd %s: %s", purpose,
                     replica->etcd_error.text);
    else if (replica->awaits_call && replica_is_past(replica, replica->retry_ns + SLOW_CALL_NS))
        replica_wait(replica, STALL_ETCD, "it needs etcd %s, and that has not answered", purpose);
}

void replica_learn(struct replica *replica, const struct stream_record *record, bool overrides)
{
    if (stream_record_follows(&replica->view.record, record))
        return;
    directory_learn(replica->directory, replica->stream->name, record, overrides);
    take_view(replica);
}

bool replica_read(struct replica *replica)
{
    if (!replica->has_read && replica_may_propose(replica))
        begin_call(replica, true);
    return replica->has_read;
}

void replica_doubt(struct replica *replica)
{
    replica->has_read = false;
    replica->is_read_stale = true;
}

bool replica_may_propose(struct replica *replica)
{
    return replica->proposal.version == 0 && may_call(replica);
}

void replica_propose(struct replica *replica, const struct stream_record *record)
{
    ASSERT(stream_record_is_valid(record) && stream_record_follows(record, &replica->view.record));
    if (!replica_may_propose(replica))
        return;
    replica->proposal = *record;
    replica->proposal_revision = replica->view.revision;
    begin_call(replica, false);
}

uint64_t replica_spare(struct replica *replica)
{
    if (!replica->knows_spare)
        replica->spare = directory_choose(replica->directory, &replica->view.record, true);
    replica->knows_spare = true;
    return replica->spare;
}

struct report replica_report(const struct replica *replica)
{
    const struct replica_status own = replica_store_status(replica->store);
    if (replica->store->is_broken || replica_has_clash(replica))
        return (struct report){ .has_log = true, .is_partial = true };
    return (struct report){ own.epoch,
                            own.durable,
                            own.state->state_version,
                            replica->store->status.damage,
                            .has_log = own.is_stored,
                            .is_partial = own.state->is_partial,
                            .is_unconfirmed = own.state->is_unconfirmed,
                            .is_mending = replica_is_mending(replica) };
}

/* A follower's flaw is put off until it has a link, and again for as long as its primary says. */
bool replica_is_mending(const struct replica *replica)
{
    const struct flaws *flaws = replica_store_flaws(replica->store);
    if (replica->view.record.replicas[0] == replica->identity)
        return flaws_count(flaws, FLAW_IN_HAND) > 0;
    return flaws_count(flaws, FLAW_LASTING) < flaws->count;
}

/* The record that adopts a log has no other replica in sync. */
bool replica_has_clash(const struct replica *replica)
{
    const struct stream_record *record = &replica->view.record;
    const struct replica_status own = replica_store_status(replica->store);
    return own.is_stored && own.state->record.version == 0 && stream_record_is_live(record) &&
           (record->replicas[0] != replica->identity || record->in_sync != 1);
}

int replica_check_able(const struct replica *replica, struct error *err)
{
    const struct store *store = replica->store;
    if (replica_has_clash(replica))
        return error_set(
            err, -ERROR_AWAY,
            "its log folder has another stream of this name, from before it joined the "
            "cluster; stop that broker, and rename the stream's folder");
    if (store->failure.code == 0 || (store->is_broken && store->failure.code == -EBADMSG))
        return 0;
    return error_set(err, -ERROR_AWAY, "%s", store->failure.text);
}
