#include "brokerd/stream/operations.h"

#include <stdlib.h>

#include "base/units.h"
#include "brokerd/common/patterns.h"
#include "brokerd/group/chores.h"
#include "brokerd/store/inventory.h"
#include "brokerd/stream/inspection.h"
#include "brokerd/stream/parts.h"

/* Longer than a sender rests between two attempts to connect. */
#define RETURN_NS SECOND

typedef int operation_fn(struct stream_parts *parts, struct operator_request *request,
                         struct error *err);

static void answer_receiver(const struct stream_parts *parts, struct operator_request *request,
                            const char *name)
{
    const struct store *store = parts->store;
    const struct cursor *cursor = store_find_cursor(store, name);
    const struct feed *feed = feeds_find(&parts->feeds, name);
    struct receiver_status status = { .is_attached = feed != NULL, .has_cursor = cursor != NULL };
    text_format(status.name, sizeof(status.name), "%s", name);
    status.holds_retention = cursor != NULL && store->kind->holds_retention(store, cursor);
    if (cursor != NULL)
        status.confirmed = cursor->mark;
    else if (feed != NULL)
        status.confirmed = feed_ack(feed)->confirmed;
    request_answer(request, FRAME_RECEIVER, &status, sizeof(status));
}

static void answer_group(const struct stream_parts *parts, struct operator_request *request,
                         const struct cursor *cursor)
{
    const struct store *store = parts->store;
    struct group_status status = {
        .floor_position = cursor->mark.position,
        .floor_offset = cursor->mark.offset,
        .member_count = groups_count_members(&parts->groups, cursor->name),
        .holds_retention = store->kind->holds_retention(store, cursor),
    };
    memcpy(status.name, cursor->name, sizeof(status.name));
    request_answer(request, FRAME_GROUP, &status, sizeof(status));
    for (const struct aside *parked = NULL;
         (parked = aside_index_next_of(store->status.asides, ASIDE_PARKED,
                                       parked != NULL ? parked->position + 1 : 0, cursor->name)) !=
         NULL;)
        request_answer(request, FRAME_PARKED, &parked->position, sizeof(parked->position));
}

/* For a summary, the request has no link. */
static void answer_status(struct stream_parts *parts, struct operator_request *request)
{
    const struct store *store = parts->store;
    const struct store_status *status = &store->status;
    struct stream_status answer = {
        .id = status->id,
        .first = status->first,
        .end = status->end,
        .first_ns = status->first_ns,
        .last_ns = status->last_ns,
        .damage = status->damage,
        .has_ended = status->has_ended,
        .has_sender = parts->ingest.link != NULL,
        .stall = (uint8_t)parts->context.stall,
        .limits = status->limits,
    };
    store->kind->describe(store, &answer);
    request_answer(request, FRAME_STATUS, &answer, sizeof(answer));
    if (status->abort != NULL)
        request_answer(request, FRAME_ABORT, status->abort, sizeof(*status->abort));
    for (uint64_t i = 0; i < status->gaps->count; i++)
        request_answer(request, FRAME_GAP, &status->gaps->items[i], sizeof(struct gap));
    for (uint32_t i = 0; i < status->cursor_count; i++) {
        const struct cursor *cursor = &status->cursors[i];
        if (!cursor_is_of_group(cursor))
            answer_receiver(parts, request, cursor->name);
        else
            answer_group(parts, request, cursor);
    }
    LIST_EACH(feed, &parts->feeds.list, struct feed, node)
        if (feed->link != NULL && store_find_cursor(store, feed->name) == NULL)
            answer_receiver(parts, request, feed->name);
}

static int stat_stream(struct stream_parts *parts, struct operator_request *request,
                       struct error *err)
{
    const struct store_status *status = &parts->store->status;
    if ((status->abort != NULL &&
         link_require(request->link, FEATURE_ABORT, "this weir", err) < 0) ||
        (status->gaps->count > 0 &&
         link_require(request->link, FEATURE_GAPS, "this weir", err) < 0))
        return error_code(err);
    for (uint32_t i = 0; i < status->cursor_count; i++)
        if (cursor_is_of_group(&status->cursors[i]) &&
            link_require(request->link, FEATURE_GROUPS, "this weir", err) < 0)
            return error_code(err);
    if (parts->store->removal.code != 0)
        stream_tell(&parts->context, request->link, parts->store->removal.text);
    answer_status(parts, request);
    if ((request->link->peer_features & FEATURE_REDIRECTS) != 0)
        inspection_answer_replicas(&parts->replication, request);
    return REQUEST_IS_DONE;
}

static int show_replicas(struct stream_parts *parts, struct operator_request *request,
                         struct error *err)
{
    inspection_answer_replicas(&parts->replication, request);
    return REQUEST_IS_DONE;
}

/* After a crash, a replica knows how much was acknowledged only once a primary has started. */
static bool is_settled(const struct store_status *status)
{
    return status->committed.position == status->synced && status->has_ended == status->is_ending;
}

void operations_leave_summary(struct stream_parts *parts)
{
    struct operator_request summary = { 0 };
    if (parts->store->is_broken || id_is_zero(parts->store->status.id) ||
        (replication_is_on(&parts->replication) && !is_settled(&parts->store->status)))
        return;
    parts->context.stall = STALL_NONE;
    answer_status(parts, &summary);
    inventory_put_summary(parts->context.broker->setup.inventory, parts->context.name,
                          summary.answer, summary.answer_bytes);
    free(summary.answer);
}

static bool has_saved(const struct store *store, const struct operator_request *request)
{
    return store->kind->has_saved(store, request->change);
}

static int check_exists(const struct store *store, struct error *err)
{
    if (!id_is_zero(store->status.id))
        return 0;
    if (store->removal.code != 0)
        return error_set(err, -ENOENT, "%s", store->removal.text);
    return error_set(err, -ENOENT, "there is no such stream; \"weir stream list\" shows them");
}

static int check_writable(const struct store *store, struct error *err)
{
    *err = store->failure;
    return err->code;
}

static int check_not_aborted(const struct store *store, struct error *err)
{
    const struct abort_reason *reason = store->status.abort;
    if (reason == NULL)
        return 0;
    return error_set(err, -ERROR_REFUSED, "%s has aborted it: %s; delete it, and send it anew",
                     abort_reason_author(reason), reason->text);
}

/*
 * Records a gap after an input that was cut short. It first gives that sender time to return, since
 * one that is only reconnecting may hold much that exists nowhere else.
 */
static int record_cut(struct store *store, struct operator_request *request, struct error *err)
{
    struct core *core = store->stream->core;
    if (store->status.origin.state != INPUT_UNFINISHED)
        return REQUEST_IS_DONE;
    if (request->has_begun || store->status.needs_sender)
        return error_set(err, -EBUSY,
                         "its sender has left before its input was over, so the stream stays open; "
                         "start that sender again, or ask once more to end it as it is");
    if (core_now(core) < request->began_ns + RETURN_NS) {
        timer_set(core, &request->timer, request->began_ns + RETURN_NS);
        return REQUEST_WAITS;
    }
    store_add_gap(store, store->status.end);
    stream_tell(store->stream, request->link,
                "its last input was cut short, so it has a gap there, and receivers will fail");
    return REQUEST_IS_DONE;
}

/* A sender that keeps the stream open is asked to end it, so that what it holds goes in first. */
static int end_stream(struct stream_parts *parts, struct operator_request *request,
                      struct error *err)
{
    struct store *store = parts->store;
    struct ingest *ingest = &parts->ingest;
    if (store->status.has_ended)
        return check_not_aborted(store, err) < 0 ? error_code(err)
                                                 : stat_stream(parts, request, err);
    if (check_writable(store, err) < 0 || (ingest->link == NULL && check_exists(store, err) < 0) ||
        ingest_ask_to_finish(ingest, err) < 0)
        return error_code(err);
    request->has_begun |= ingest_sender(ingest) != NULL;
    if (!ingest_is_idle(ingest) || store->status.is_ending)
        return REQUEST_WAITS;
    int status = record_cut(store, request, err);
    if (status != REQUEST_IS_DONE)
        return status;
    stream_info(store->stream, "an operator has ended it at %s",
                format_mark(store->status.end).text);
    store_end(store, NULL);
    return REQUEST_WAITS;
}

/* A sender is sent away first. */
static int abort_stream(struct stream_parts *parts, struct operator_request *request,
                        struct error *err)
{
    struct store *store = parts->store;
    struct ingest *ingest = &parts->ingest;
    if (check_writable(store, err) < 0 || check_exists(store, err) < 0)
        return error_code(err);
    if (request->has_begun)
        return has_saved(store, request) ? stat_stream(parts, request, err) : REQUEST_WAITS;
    if (request->abort.by == ABORTED_BY_NOBODY)
        return REQUEST_WAITS;
    if (link_is_open(ingest->link)) {
        error_format(err, -ERROR_REFUSED, "an operator has aborted it: %s", request->abort.text);
        link_part(ingest->link, err);
        if (store_abandon_input(store, &request->abort, err))
            return stat_stream(parts, request, err);
    }
    if (!ingest_is_idle(ingest))
        return REQUEST_WAITS;
    request->has_begun = true;
    request->change = store_end(store, &request->abort);
    return REQUEST_WAITS;
}

/* Afterwards the input counts as finished, so that any sender may append. */
static int add_gap(struct stream_parts *parts, struct operator_request *request, struct error *err)
{
    struct store *store = parts->store;
    if (check_writable(store, err) < 0 || check_exists(store, err) < 0 ||
        check_not_aborted(store, err) < 0)
        return error_code(err);
    if (request->has_begun)
        return has_saved(store, request) ? stat_stream(parts, request, err) : REQUEST_WAITS;
    if (link_is_open(ingest_sender(&parts->ingest)))
        return error_set(err, -ERROR_REFUSED, "it has a sender attached, which needs no gap");
    if (!ingest_is_idle(&parts->ingest))
        return REQUEST_WAITS;
    if (store->status.origin.state != INPUT_UNFINISHED || !store->status.is_readable)
        return error_set(
            err, -ERROR_REFUSED,
            "it has no input that was cut short and can be followed, and needs no gap");
    int status = record_cut(store, request, err);
    if (status != REQUEST_IS_DONE)
        return status;
    request->has_begun = true;
    request->change = store->kind->give_up_input(store);
    return REQUEST_WAITS;
}

static int delete_stream(struct stream_parts *parts, struct operator_request *request,
                         struct error *err)
{
    struct store *store = parts->store;
    bool has_sender = link_is_open(parts->ingest.link);
    if (request->has_begun && parts->replication.wants_deletion && store->deletion.code == 0)
        return REQUEST_WAITS;
    if (request->has_begun && !replication_has_deleted(&parts->replication)) {
        request->has_begun = false;
        request_wake(request);
        return REQUEST_WAITS;
    }
    if (request->has_begun) {
        *err = store->deletion;
        return err->code < 0 ? err->code : REQUEST_IS_DONE;
    }
    /* One that is damaged can be deleted, but not one that a later release may understand. */
    if (store->failure.code == -EPROTO || store->has_no_folder)
        return check_writable(store, err);
    if (store->removal.code != 0) {
        store_forget_removal(store);
        return REQUEST_IS_DONE;
    }
    if (!store->is_broken && check_exists(store, err) < 0)
        return error_code(err);
    if (store->status.limits.is_held)
        return error_set(err, -EBUSY, "it is on hold; first run \"weir stream set %s --release\"",
                         store->stream->name);
    if (has_sender || feeds_have_open_link(&parts->feeds) ||
        groups_count_members(&parts->groups, NULL) > 0)
        return error_set(err, -EBUSY, "it has a %s attached; stop that first",
                         has_sender ? "sender" : "receiver");
    if (!store->kind->prepare_deletion(store) || !ingest_is_idle(&parts->ingest) ||
        parts->feeds.count > 0 || !groups_are_idle(&parts->groups))
        return REQUEST_WAITS;
    stream_info(store->stream, "an operator is deleting it");
    request->has_begun = true;
    parts_delete_stream(parts);
    return REQUEST_WAITS;
}

/* The pattern would bring a dropped cursor back, so this one is moved past the end instead. */
static int give_up_stream(struct store *store, struct operator_request *request,
                          const struct pattern *pattern, struct error *err)
{
    struct cursor cursor = { .mark = store->status.end, .has_finished = true };
    char news[ERROR_TEXT_BYTES];
    if (!store->status.has_ended)
        return error_set(err, -EBUSY,
                         "it is open, and %s follows it by a pattern; end it first, or run "
                         "\"weir stream forget '%s' %s\"",
                         pattern->receiver, pattern->text, pattern->receiver);
    memcpy(cursor.name, pattern->receiver, sizeof(cursor.name));
    store->kind->put_cursor(store, &cursor);
    request->change = store->kind->save_cursors(store);
    stream_tell(store->stream, request->link,
                text_format(news, sizeof(news),
                            "%s follows the pattern %s, so this stream counts as finished for it",
                            pattern->receiver, pattern->text));
    return REQUEST_WAITS;
}

/* `request->change` holds the chore's number. */
static int forget_group(struct stream_parts *parts, struct operator_request *request,
                        struct error *err)
{
    const char *name = request->link->hello.name;
    if (request->change != 0)
        return chore_result(&parts->groups, request->change, err);
    if (groups_count_members(&parts->groups, name) > 0)
        return error_set(err, -EBUSY, "group %s has members; stop them first", name);
    if (groups_find(&parts->groups, name) == NULL &&
        (request->change = chore_start(&parts->groups, CHORE_FORGET, name)) != 0)
        stream_info(parts->store->stream, "an operator has dropped group %s", name);
    return REQUEST_WAITS;
}

static int retry_parked(struct stream_parts *parts, struct operator_request *request,
                        struct error *err)
{
    struct store *store = parts->store;
    const char *name = request->link->hello.name;
    const struct cursor *cursor = store_find_cursor(store, name);
    if (request->change != 0) {
        int status = chore_result(&parts->groups, request->change, err);
        if (status <= 0)
            return status;
        uint64_t count = parts->groups.chore.count;
        stream_info(store->stream,
                    "an operator has %" PRIu64 " parked message%s of group %s given out again",
                    count, plural(count), name);
        request_answer(request, FRAME_RETRIED, &count, sizeof(count));
        return REQUEST_IS_DONE;
    }
    if (check_exists(store, err) < 0 || check_writable(store, err) < 0)
        return error_code(err);
    if (cursor == NULL || !cursor_is_of_group(cursor))
        return error_set(err, -ENOENT, "it has no group named %s; \"weir stream stat\" shows them",
                         name);
    request->change = chore_start(&parts->groups, CHORE_RETRY, name);
    return REQUEST_WAITS;
}

static int forget_cursor(struct stream_parts *parts, struct operator_request *request,
                         struct error *err)
{
    struct store *store = parts->store;
    const char *name = request->link->hello.name;
    const struct feed *feed = feeds_find(&parts->feeds, name);
    struct pattern pattern;
    if (check_exists(store, err) < 0 || check_writable(store, err) < 0)
        return error_code(err);
    if (request->has_begun)
        return has_saved(store, request) ? REQUEST_IS_DONE : REQUEST_WAITS;
    const struct cursor *cursor = store_find_cursor(store, name);
    bool is_followed =
        patterns_find(store->stream->broker->setup.patterns, name, store->stream->name, &pattern);
    if (request->change != 0 || (cursor != NULL && cursor_is_of_group(cursor) &&
                                 (!is_followed || store->status.has_ended))) {
        int status = forget_group(parts, request, err);
        if (status != REQUEST_IS_DONE || !is_followed)
            return status;
        request->has_begun = true;
        return give_up_stream(store, request, &pattern, err);
    }
    if (feed != NULL && link_is_open(feed->link))
        return error_set(err, -EBUSY, "receiver %s is attached; stop it first", name);
    if (feed != NULL)
        return REQUEST_WAITS;
    if (cursor == NULL)
        return error_set(err, -ENOENT, "it has no cursor named %s; \"weir stream stat\" shows them",
                         name);
    if (!is_followed)
        request->change = store->kind->drop_cursor(store, name);
    else if (give_up_stream(store, request, &pattern, err) < 0)
        return error_code(err);
    stream_info(store->stream, "an operator has dropped the cursor of %s", name);
    request->has_begun = true;
    return REQUEST_WAITS;
}

static struct quantity format_limit(uint64_t limit, struct quantity (*format)(uint64_t))
{
    if (limit == 0 || limit == UINT64_MAX)
        return limit == 0 ? (struct quantity){ "the broker's" } : (struct quantity){ "none" };
    return format(limit);
}

static int set_limits(struct stream_parts *parts, struct operator_request *request,
                      struct error *err)
{
    struct store *store = parts->store;
    const struct limits_change *change = &request->limits;
    struct stream_limits limits = store->status.limits;
    if (!store->status.is_readable)
        return error_set(err, -ERROR_REFUSED, "the broker keeps no log, and so has no retention");
    if (check_exists(store, err) < 0 || check_writable(store, err) < 0)
        return error_code(err);
    if (request->has_begun)
        return has_saved(store, request) ? stat_stream(parts, request, err) : REQUEST_WAITS;
    if (change->fields == 0)
        return REQUEST_WAITS;
    if ((change->fields & LIMITS_BYTES) != 0)
        limits.bytes = change->limits.bytes;
    if ((change->fields & LIMITS_AGE) != 0)
        limits.age_ns = change->limits.age_ns;
    if ((change->fields & LIMITS_HOLD) != 0)
        limits.is_held = change->limits.is_held != 0;
    stream_info(store->stream, "an operator has set its limits: bytes %s, age %s, %s hold",
                format_limit(limits.bytes, format_size).text,
                format_limit(limits.age_ns, format_duration).text, limits.is_held ? "on" : "no");
    request->has_begun = true;
    request->change = store->kind->set_limits(store, &limits);
    return REQUEST_WAITS;
}

static int promote(struct stream_parts *parts, struct operator_request *request, struct error *err)
{
    int status = replication_promote(&parts->replication, &request->has_begun, err);
    return status <= 0 ? status : stat_stream(parts, request, err);
}

static operation_fn *const operations[REQUEST_COUNT] = {
    [REQUEST_STAT] = stat_stream,     [REQUEST_END] = end_stream,
    [REQUEST_DELETE] = delete_stream, [REQUEST_FORGET] = forget_cursor,
    [REQUEST_ABORT] = abort_stream,   [REQUEST_GAP] = add_gap,
    [REQUEST_RETRY] = retry_parked,   [REQUEST_SET] = set_limits,
    [REQUEST_PROMOTE] = promote,      [REQUEST_REPLICAS] = show_replicas,
};

static bool has_changed_something(const struct operator_request *request)
{
    return request->has_begun || request->change != 0;
}

/* A stream whose replicas are all lost can still be deleted. */
static bool may_go_ahead(struct stream_parts *parts, struct operator_request *request)
{
    enum request kind = request->link->hello.request;
    if (kind == REQUEST_DELETE && !request->has_begun && replication_is_lost(&parts->replication)) {
        request->has_begun = true;
        parts_delete_stream(parts);
    }
    return parts->store->terms.serves || kind == REQUEST_PROMOTE ||
           (kind == REQUEST_DELETE && request->has_begun);
}

static int check_cluster(struct stream_parts *parts, const struct operator_request *request,
                         struct error *err)
{
    if (replication_check_stall(&parts->replication, request->began_ns, err) == 0)
        return REQUEST_WAITS;
    if (has_changed_something(request))
        return error_prefix(err, "the request may still be carried out");
    return error_code(err);
}

void operations_send_away(struct requests *requests, const struct error *why)
{
    static const struct error in_doubt = {
        -ERROR_AWAY, "the stream has moved to another broker, which may or may "
                     "not have this change; see \"weir stream stat\""
    };
    LIST_EACH(request, &requests->list, struct operator_request, node)
        if (request->link != NULL && request->link->hello.request != REQUEST_PROMOTE &&
            !hello_inspects(&request->link->hello))
            link_part(request->link, has_changed_something(request) ? &in_doubt : why);
}

int operations_step(struct operator_request *request, struct error *err)
{
    struct stream_parts *parts = request->requests->subject;
    enum request kind = request->link->hello.request;
    if (operations[kind] == NULL)
        return error_set(err, -ERROR_CONFLICT, "the broker does not know that request; upgrade it");
    if (!parts->store->status.is_loaded)
        return REQUEST_WAITS;
    if (kind == REQUEST_REPLICAS)
        return show_replicas(parts, request, err);
    if (!may_go_ahead(parts, request))
        return check_cluster(parts, request, err);
    if (parts->store->is_broken && kind != REQUEST_DELETE)
        return check_writable(parts->store, err);
    int status = operations[kind](parts, request, err);
    return status == REQUEST_WAITS && kind != REQUEST_PROMOTE ? check_cluster(parts, request, err)
                                                              : status;
}
