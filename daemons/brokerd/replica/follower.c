#include "brokerd/replica/follower.h"

#include <stdlib.h>

#include "base/state.h"
#include "daemon/allocate.h"

#define CLAIMS_MAX 16

struct claim {
    struct list node;
    struct follower *follower;
    struct link *link;
    struct stream_record record; /* of version 0 until it has come */
    bool is_accepted;
};

static const struct state_def phases[] = {
    [FOLLOWER_OFF] = { "off", TO(FOLLOWER_REPORTED) },
    [FOLLOWER_REPORTED] = { "reported", TO(FOLLOWER_MATCHING) | TO(FOLLOWER_CLOSING) },
    [FOLLOWER_MATCHING] = { "matching", TO(FOLLOWER_MATCHED) | TO(FOLLOWER_CLOSING) },
    [FOLLOWER_MATCHED] = { "matched", TO(FOLLOWER_CLOSING) },
    [FOLLOWER_CLOSING] = { "closing", TO(FOLLOWER_OFF) },
};

static void move(struct follower *follower, enum follower_phase next)
{
    state_check_move(phases, follower->phase, next);
    follower->phase = next;
    stream_wake(follower->replica->stream);
}

static void forget_state(struct follower *follower)
{
    free(follower->state);
    follower->state = NULL;
    follower->piece = (struct state_piece){ 0 };
}

static bool has_whole_state(const struct follower *follower)
{
    return follower->state != NULL && follower->piece.offset == follower->piece.total_bytes;
}

static bool is_sound(const struct follower *follower)
{
    const struct superblock *state = follower->state;
    const struct stream_record *record = &state->extension.replica.record;
    return superblock_check(state) == 0 &&
           state_total_bytes(state) == follower->piece.total_bytes && !id_is_zero(state->id) &&
           record->epoch == follower->epoch && state->extension.replica.state_version != 0 &&
           follower->piece.end.position >= state->durable.position &&
           stream_record_find(record, follower->replica->identity) > 0;
}

static int on_state(struct follower *follower, const struct frame *frame, struct error *err)
{
    struct state_piece piece;
    if (!frame_read(frame, &piece, sizeof(piece)) || has_whole_state(follower) ||
        follower->saving_version != 0 || piece.offset != follower->piece.offset ||
        piece.total_bytes > sizeof(*follower->state) ||
        !range_fits(piece.offset, frame->bytes - sizeof(piece), piece.total_bytes))
        return frame_unexpected(frame, err);
    if (follower->state == NULL)
        follower->state = allocate(1, sizeof(*follower->state));
    for (size_t done = sizeof(piece), bytes = 0; (bytes = frame->bytes - done) > 0; done += bytes) {
        uint8_t *to = state_bytes_at(follower->state, piece.offset, &bytes);
        memcpy(to, frame->body + done, bytes);
        piece.offset += (uint32_t)bytes;
    }
    follower->piece = piece;
    if (!has_whole_state(follower))
        return 0;
    if (!is_sound(follower))
        return frame_unexpected(frame, err);
    if (follower->phase == FOLLOWER_REPORTED) {
        follower->match = (struct replica_match){ follower->state, piece.end,
                                                  .starts_anew = piece.starts_anew != 0 };
        move(follower, FOLLOWER_MATCHING);
    }
    stream_wake(follower->replica->stream);
    return 0;
}

static int on_flow(struct follower *follower, const struct frame *frame, struct error *err)
{
    struct shape shape;
    if (follower->phase != FOLLOWER_MATCHED || copy_in_has_started(&follower->copy) ||
        !frame_read(frame, &shape, sizeof(shape)) || !shape_is_valid(&shape))
        return frame_unexpected(frame, err);
    stream_wake(follower->replica->stream);
    if (replica_check_able(follower->replica, err) < 0)
        return error_code(err);
    return copy_in_start(&follower->copy, follower->replica, follower->link, shape, err);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct follower *follower = link->owner;
    if (frame->type == FRAME_STATE)
        return on_state(follower, frame, err);
    if (frame->type == FRAME_QUERY && follower->phase != FOLLOWER_MATCHED)
        return frame_unexpected(frame, err);
    return frame->type == FRAME_FLOW ? on_flow(follower, frame, err)
                                     : peer_on_frame(&follower->peer, frame, err);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct follower *follower = link->owner;
    follower->link = NULL;
    follower->saving_version = 0;
    forget_state(follower);
    peer_on_closed(&follower->peer);
    if (copy_in_has_started(&follower->copy))
        copy_in_on_closed(&follower->copy);
    counter_subtract(follower->replica->stream->counters, COUNTER_links, 1);
    move(follower, FOLLOWER_CLOSING);
}

static void drop_claim(struct claim *claim)
{
    stream_wake(claim->follower->replica->stream);
    claim->follower->claim_count--;
    list_remove(&claim->node);
    free(claim);
}

static int on_claim_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct claim *claim = link->owner;
    struct stream_record record;
    if (frame->type != FRAME_RECORD || claim->record.version != 0 ||
        !frame_read(frame, &record, sizeof(record)) || !stream_record_is_valid(&record) ||
        record.version == 0)
        return frame_unexpected(frame, err);
    claim->record = record;
    stream_wake(claim->follower->replica->stream);
    return 0;
}

static void on_claim_closed(struct link *link, const struct error *why)
{
    drop_claim(link->owner);
}

void follower_init(struct follower *follower, struct replica *replica)
{
    *follower = (struct follower){ replica, .phase = FOLLOWER_OFF };
    list_init(&follower->claims);
}

int follower_add_link(struct follower *follower, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_frame = on_claim_frame,
                                               .on_closed = on_claim_closed };
    if (follower->claim_count == CLAIMS_MAX)
        return error_set(err, -ERROR_AWAY, "too many primaries are waiting for this stream");
    struct claim *claim = allocate(1, sizeof(*claim));
    claim->follower = follower;
    claim->link = link;
    list_append(&follower->claims, &claim->node);
    follower->claim_count++;
    link_adopt(link, &events, claim);
    link_welcome(link, store_welcome(follower->replica->store));
    return 0;
}

/* A new primary must not wait for a log that has failed, as it would for one that is only away. */
static int check_able(const struct replica *replica, struct link *link, struct error *err)
{
    static const struct report unable = { .is_unable = true };
    if (replica_check_able(replica, err) == 0)
        return 0;
    link_send(link, FRAME_REPORT, &unable, sizeof(unable));
    return error_code(err);
}

/* A primary that is refused is told the record, so that it need not wait for etcd to learn of it.
 */
static int check_primary(const struct follower *follower, struct link *link, uint64_t epoch,
                         struct error *err)
{
    const struct replica *replica = follower->replica;
    const struct stream_record *record = &replica->view.record;
    if (epoch == record->epoch && link->hello.ticket.words[1] == record->replicas[0] &&
        stream_record_find(record, replica->identity) > 0)
        return check_able(replica, link, err);
    link_send(link, FRAME_RECORD, record, sizeof(*record));
    return error_set(err, -ERROR_AWAY, "it follows another record, of epoch %" PRIu64,
                     record->epoch);
}

/* The newest claim wins, since the same primary dials again only when it has given up a link. */
static void accept_claim(struct follower *follower, struct claim *claim)
{
    static const struct error superseded = { -ECONNRESET, "its primary has connected again" };
    LIST_EACH(other, &follower->claims, struct claim, node)
        if (other->is_accepted)
            link_close(other->link, &superseded);
    if (follower->link != NULL)
        link_close(follower->link, &superseded);
    claim->is_accepted = true;
}

/*
 * After a restore, what etcd holds gives way to a claim, unless this log was built on it. So does a
 * record under which nothing was committed: that of a stream which had not begun, or one that its
 * own primary has forgotten, since that saves each first.
 */
static bool gives_way(const struct replica *replica, const struct stream_record *claimed)
{
    const struct stream_record *known = &replica->view.record;
    if (replica_agrees_with_etcd(replica))
        return stream_record_follows(claimed, &replica_store_status(replica->store).state->record);
    return stream_record_equal(claimed, &replica->view.stored) &&
           (!known->is_stored ||
            (claimed->epoch > known->epoch && claimed->replicas[0] == known->replicas[0]));
}

static int judge_claim(struct follower *follower, struct claim *claim, struct error *err)
{
    struct replica *replica = follower->replica;
    replica_learn(replica, &claim->record, false);
    bool is_known = stream_record_follows(&replica->view.record, &claim->record);
    if (!is_known && gives_way(replica, &claim->record)) {
        replica_learn(replica, &claim->record, true);
        is_known = true;
    }
    if (check_primary(follower, claim->link, is_known ? claim->record.epoch : 0, err) < 0)
        return error_code(err);
    if (!claim->is_accepted)
        accept_claim(follower, claim);
    return 0;
}

void follower_judge(struct follower *follower)
{
    struct error err;
    LIST_EACH(claim, &follower->claims, struct claim, node)
        if (link_is_open(claim->link) && claim->record.version != 0 &&
            judge_claim(follower, claim, &err) < 0)
            link_part(claim->link, &err);
    if (link_is_open(follower->link) &&
        check_primary(follower, follower->link, follower->epoch, &err) < 0)
        link_part(follower->link, &err);
}

static void take_up(struct follower *follower, struct claim *claim)
{
    static const struct link_events events = { .on_frame = on_frame, .on_closed = on_closed };
    const struct report report = replica_report(follower->replica);
    follower->link = claim->link;
    follower->epoch = claim->record.epoch;
    drop_claim(claim);
    link_adopt(follower->link, &events, follower);
    link_send(follower->link, FRAME_REPORT, &report, sizeof(report));
    follower->is_mending = report.is_mending;
    follower->has_matched_log = false;
    peer_start(&follower->peer, follower->replica, follower->link);
    aside_copy_start(&follower->asides, &follower->peer);
    counter_add(follower->replica->stream->counters, COUNTER_links, 1);
    move(follower, FOLLOWER_REPORTED);
}

static int match(struct follower *follower, struct error *err)
{
    struct store *store = follower->replica->store;
    int status = follower->has_matched_log ? 1 : replica_store_match(store, &follower->match, err);
    follower->has_matched_log = status > 0;
    if (status <= 0 || (status = aside_copy_begin_log(&follower->asides, err)) <= 0)
        return status;
    const struct mark end = replica_store_status(store).durable;
    link_send(follower->link, FRAME_MATCHED, &end, sizeof(end));
    move(follower, FOLLOWER_MATCHED);
    return 0;
}

/* A state speaks of the records before its `durable`, so it is taken only once they are here. */
static int save_state(struct follower *follower, struct error *err)
{
    struct replica *replica = follower->replica;
    const struct replica_status own = replica_store_status(replica->store);
    int status = 0;
    if (has_whole_state(follower) && own.durable.position >= follower->state->durable.position &&
        (status = aside_copy_prepare_state(&follower->asides, follower->state, err)) > 0) {
        const struct replica_state *state = &follower->state->extension.replica;
        follower->damage = follower->state->damage;
        follower->saving_version = state->state_version;
        follower->saving_change = replica_store_take_state(replica->store, follower->state);
        replica_learn(replica, &state->record, false);
        forget_state(follower);
    } else if (follower->saving_version != 0 && own.saved_change >= follower->saving_change &&
               (status = aside_copy_finish_state(&follower->asides, err)) > 0) {
        link_send(follower->link, FRAME_SAVED, &follower->saving_version,
                  sizeof(follower->saving_version));
        follower->saving_version = 0;
    }
    return status;
}

static int follow(struct follower *follower, struct error *err)
{
    if (follower->phase == FOLLOWER_MATCHING)
        return match(follower, err) < 0 ? error_code(err) : peer_pump(&follower->peer, err);
    if (follower->phase != FOLLOWER_MATCHED)
        return 0;
    if (copy_in_has_started(&follower->copy))
        copy_in_pump(&follower->copy, follower->link);
    if (follower->is_mending != replica_is_mending(follower->replica)) {
        const struct report report = replica_report(follower->replica);
        link_send(follower->link, FRAME_REPORT, &report, sizeof(report));
        follower->is_mending = report.is_mending;
    }
    return save_state(follower, err) < 0 ? error_code(err) : peer_pump(&follower->peer, err);
}

void follower_pump(struct follower *follower, bool may_follow)
{
    struct error err;
    if (follower->phase == FOLLOWER_CLOSING && peer_stop(&follower->peer) &&
        aside_copy_stop(&follower->asides) &&
        (copy_in_has_started(&follower->copy) ? copy_in_stop(&follower->copy)
                                              : replica_store_is_closed(follower->replica->store)))
        move(follower, FOLLOWER_OFF);
    LIST_EACH(claim, &follower->claims, struct claim, node)
        if (claim->is_accepted && link_is_open(claim->link) && follower->phase == FOLLOWER_OFF &&
            may_follow)
            take_up(follower, claim);
    if (link_is_open(follower->link) && follow(follower, &err) < 0) {
        stream_warning(follower->replica->stream, "cannot follow its primary: %s", err.text);
        link_part(follower->link, &err);
    }
}

void follower_dismiss(struct follower *follower, const struct error *why)
{
    LIST_EACH(claim, &follower->claims, struct claim, node)
        link_part(claim->link, why);
    if (follower->link != NULL)
        link_part(follower->link, why);
}
