#include "client/operator.h"

#include "base/moment.h"
#include "client/inspection.h"
#include "hop/groups.h"
#include "hop/patterns.h"
#include "reactor/loop.h"

struct operator_call {
    json_t *answer;        /* that frames go into: in a list, the last stream's status */
    json_t *list;          /* or NULL */
    char name[NAME_BYTES]; /* the last one in it */
    const struct limits_change *limits; /* that are to be set */
    const char *reason;                 /* of an abort that is asked for */
    const char *pattern;                /* that is to be dropped */
    struct mark end;
    bool is_over;
    bool is_cancelled;
    struct hello hello;
    struct link *link; /* NULL between links */
    struct error *err;
};

static struct operator_call *call_of(const struct link *link)
{
    return ((const struct operator_client *)link->owner)->call;
}

static json_t *mark_to_json(struct mark mark)
{
    return json_pack("{sI sI}", "position", (json_int_t)mark.position, "offset",
                     (json_int_t)mark.offset);
}

/* Null where the stream has no such time. */
static json_t *times_to_json(const char *text_key, const char *count_key, uint64_t ns)
{
    if (ns == 0)
        return json_pack("{sn sn}", text_key, count_key);
    return json_pack("{ss sI}", text_key, format_time(ns).text, count_key, (json_int_t)ns);
}

static json_t *folder_to_json(const struct stream_status *status)
{
    char path[sizeof(status->log_dir)];
    text_format(path, sizeof(path), "%.*s", (int)sizeof(path) - 1, status->log_dir);
    return path[0] != '\0' ? json_readable(path) : json_null();
}

/* Null where the broker's setting applies. */
static json_t *limit_to_json(uint64_t limit, const char *word_for_none)
{
    if (limit == 0)
        return json_null();
    return limit > INT64_MAX ? json_string(word_for_none) : json_integer((json_int_t)limit);
}

static json_t *retention_to_json(const struct stream_status *status)
{
    static const char *const keepers[KEEPER_COUNT] = {
        [KEEPER_OPEN] = "open",     [KEEPER_PEER] = "peer",           [KEEPER_HOLD] = "hold",
        [KEEPER_CURSOR] = "cursor", [KEEPER_NO_CURSOR] = "no_cursor", [KEEPER_FAULT] = "fault",
    };
    const char *keeper = status->keeper < KEEPER_COUNT ? keepers[status->keeper] : "unknown";
    return json_pack("{so so sb so}", "bytes", limit_to_json(status->limits.bytes, "unlimited"),
                     "age_ns", limit_to_json(status->limits.age_ns, "forever"), "is_held",
                     status->limits.is_held, "kept_by",
                     keeper != NULL ? json_string(keeper) : json_null());
}

/* Each of these returns what Jansson does: -1 when memory has run out. */
static int take_status(struct operator_call *call, const struct stream_status *status)
{
    char id[2 * sizeof(status->id) + 1];
    const char *state = status->is_unreachable   ? "unreachable"
                        : id_is_zero(status->id) ? "absent"
                        : status->has_ended      ? "ended"
                                                 : "open";
    text_format(id, sizeof(id), "%016" PRIx64 "%016" PRIx64, status->id.words[0],
                status->id.words[1]);
    call->end = status->end;
    if (call->list != NULL &&
        json_object_set_new(call->list, call->name, call->answer = json_object()) < 0) {
        call->answer = NULL;
        return -1;
    }
    int result = json_object_update_new(
        call->answer,
        json_pack("{ss ss sb sb so so sI sI ss s[] s[] s[]}", "state", state, "id", id, "persists",
                  status->persists, "has_sender", status->has_sender, "first",
                  mark_to_json(status->first), "end", mark_to_json(status->end), "segments",
                  (json_int_t)status->segment_count, "stored_bytes",
                  (json_int_t)status->stored_bytes, "stall",
                  stall_defs[status->stall < STALL_COUNT ? status->stall : STALL_NONE].name, "gaps",
                  "receivers", "groups"));
    if (result == 0)
        result = json_object_update_new(
            call->answer, times_to_json("first_time", "first_time_ns", status->first_ns));
    if (result == 0)
        result = json_object_update_new(
            call->answer, times_to_json("last_time", "last_time_ns", status->last_ns));
    if (result == 0)
        result = json_object_set_new(call->answer, "log_dir", folder_to_json(status));
    if (result == 0)
        result = json_object_set_new(call->answer, "retention", retention_to_json(status));
    if (result < 0 || status->damage.end <= status->damage.first)
        return result;
    return json_object_set_new(call->answer, "damage",
                               json_pack("{sI sI}", "first_position",
                                         (json_int_t)status->damage.first, "last_position",
                                         (json_int_t)status->damage.end - 1));
}

/* A stream may be named twice, and only the second time with its status. */
static int take_name(struct operator_call *call, const char *name)
{
    memcpy(call->name, name, sizeof(call->name));
    call->answer = NULL;
    return json_object_set_new(call->list, name, json_null());
}

static int take_receiver(struct operator_call *call, const struct receiver_status *status)
{
    uint64_t lag_bytes = call->end.offset - min_u64(call->end.offset, status->confirmed.offset);
    return json_array_append_new(
        json_object_get(call->answer, "receivers"),
        json_pack("{ss sb sb sb so sI}", "name", status->name, "is_attached", status->is_attached,
                  "has_cursor", status->has_cursor, "holds_retention", status->holds_retention,
                  "delivered", mark_to_json(status->confirmed), "lag_bytes",
                  (json_int_t)lag_bytes));
}

static int take_group(struct operator_call *call, const struct group_status *status)
{
    const struct mark floor = { status->floor_position, status->floor_offset, 0 };
    return json_array_append_new(
        json_object_get(call->answer, "groups"),
        json_pack("{ss si sb so sI sI s[]}", "name", status->name, "members",
                  (int)status->member_count, "holds_retention", status->holds_retention, "floor",
                  mark_to_json(floor), "lag_messages",
                  (json_int_t)(call->end.position - min_u64(call->end.position, floor.position)),
                  "lag_bytes",
                  (json_int_t)(call->end.offset - min_u64(call->end.offset, floor.offset)),
                  "parked"));
}

static json_t *last_group(const struct operator_call *call)
{
    const json_t *groups = json_object_get(call->answer, "groups");
    return json_array_get(groups, json_array_size(groups) - 1);
}

static int take_abort(struct operator_call *call, struct abort_reason *reason)
{
    return json_object_update_new(call->answer,
                                  json_pack("{ss s{ss so}}", "state", "aborted", "abort", "by",
                                            reason->by == ABORTED_BY_SENDER ? "sender" : "operator",
                                            "reason", json_readable(reason->text)));
}

static int take_gap(struct operator_call *call, const struct gap *gap)
{
    return json_array_append_new(json_object_get(call->answer, "gaps"),
                                 json_pack("{sI sI sI}", "position", (json_int_t)gap->position,
                                           "offset", (json_int_t)gap->offset, "last_position",
                                           (json_int_t)gap->last_position));
}

static int take_pattern(struct operator_call *call, const struct pattern_frame *frame)
{
    char key[2 * NAME_BYTES];
    return json_object_set_new(
        call->answer, text_format(key, sizeof(key), "%s %s", frame->receiver, frame->pattern),
        json_pack("{ss ss sb}", "receiver", frame->receiver, "pattern", frame->pattern,
                  "is_attached", frame->is_attached));
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct operator_call *call = call_of(link);
    struct stream_status stream;
    struct receiver_status receiver;
    struct abort_reason reason;
    struct group_status group;
    struct gap gap;
    struct pattern_frame pattern;
    uint64_t number = 0;
    char name[NAME_BYTES] = "";
    int result = 0;
    if (frame->type == FRAME_NAME && call->list != NULL && frame->bytes < sizeof(name) &&
        name_check(memcpy(name, frame->body, frame->bytes), err) == 0)
        result = take_name(call, name);
    else if (frame->type == FRAME_STATUS &&
             frame_read_grown(frame, &stream, offsetof(struct stream_status, first_ns),
                              sizeof(stream)))
        result = take_status(call, &stream);
    else if (frame->type == FRAME_RECEIVER && frame_read(frame, &receiver, sizeof(receiver)) &&
             receiver.name[NAME_BYTES - 1] == '\0' && name_check(receiver.name, err) == 0)
        result = take_receiver(call, &receiver);
    else if (frame_read_pattern(frame, &pattern))
        result = take_pattern(call, &pattern);
    else if (frame->type == FRAME_GROUP && frame_read(frame, &group, sizeof(group)) &&
             group.name[NAME_BYTES - 1] == '\0' && name_check(group.name, err) == 0)
        result = take_group(call, &group);
    else if (frame->type == FRAME_PARKED && frame_read(frame, &number, sizeof(number)) &&
             last_group(call) != NULL)
        result = json_array_append_new(json_object_get(last_group(call), "parked"),
                                       json_integer((json_int_t)number));
    else if (frame->type == FRAME_RETRIED && frame_read(frame, &number, sizeof(number)))
        result = json_object_set_new(call->answer, "retried", json_integer((json_int_t)number));
    else if (frame_read_abort(frame, &reason))
        result = take_abort(call, &reason);
    else if (frame->type == FRAME_GAP && frame_read(frame, &gap, sizeof(gap)))
        result = take_gap(call, &gap);
    else if (!inspection_take_frame(call->answer, frame, &result))
        return frame_unexpected(frame, err);
    return result == 0 ? 0 : error_no_memory(err);
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    const struct operator_call *call = call_of(link);
    if (link->hello.request == REQUEST_PATTERNS && link->hello.name[0] != '\0') {
        const struct pattern_frame pattern = pattern_frame_make(call->pattern);
        link_send(link, FRAME_PATTERN, &pattern, sizeof(pattern));
    }
    if (call->limits != NULL)
        link_send(link, FRAME_LIMITS, call->limits, sizeof(*call->limits));
    if (link->hello.request != REQUEST_ABORT)
        return;
    const struct abort_reason reason = abort_reason_make(ABORTED_BY_OPERATOR, call->reason);
    link_send(link, FRAME_ABORT, &reason, sizeof(reason));
}

static bool changes_nothing(const struct hello *hello)
{
    return hello->request == REQUEST_LIST || hello->request == REQUEST_STAT ||
           hello_inspects(hello) || (hello->request == REQUEST_PATTERNS && hello->name[0] == '\0');
}

/* A change that a broker may have heard is not asked for again, since it may have been made. */
static bool may_ask_again(const struct operator_client *client, const struct link *link)
{
    bool is_cluster = dialer_has_choice(&client->dialer) || link->brokers[0] != '\0';
    if (link->ending == ENDING_NEVER_CONNECTED)
        return changes_nothing(&link->hello) || !is_cluster || !link->has_asked;
    if (link->ending == ENDING_BY_PEER)
        return link->why.code == -ERROR_REJOIN ||
               (is_cluster && link->why.code == -ERROR_AWAY && link->opened_ns == 0);
    return is_cluster && link->ending == ENDING_LOST && link->why.code != 0 &&
           changes_nothing(&link->hello);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct operator_client *client = link->owner;
    struct operator_call *call = client->call;
    call->link = NULL;
    call->err->code = 0;
    if (why->code != 0)
        link_explain(link, why, "the broker", call->err);
    client->was_heard |= link->ending != ENDING_NEVER_CONNECTED;
    if (!call->is_cancelled && may_ask_again(client, link)) {
        call->is_over = dialer_on_lost(&client->dialer, link, call->err, false) < 0;
        call->answer = call->list != NULL ? NULL : call->answer;
        json_object_clear(call->list != NULL ? call->list : call->answer);
        return;
    }
    dialer_on_done(&client->dialer, link);
    call->is_over = true;
}

static void pump(struct task *task)
{
    struct operator_client *client = OWNER_OF(task, struct operator_client, pump);
    struct operator_call *call = client->call;
    if (call != NULL && !call->is_over && call->link == NULL)
        call->is_over = dialer_dial(&client->dialer, &call->hello, &call->link, call->err) < 0;
}

/* The call has its request in its hello, and whatever goes with that. */
static json_t *perform_here(struct operator_client *client, struct operator_call *call,
                            const char *stream, struct error *err)
{
    struct hello *hello = &call->hello;
    json_t *whole = json_object();
    client->was_heard = false;
    if (whole == NULL) {
        (void)error_no_memory(err);
        return NULL;
    }
    *(hello->request == REQUEST_LIST ? &call->list : &call->answer) = whole;
    call->err = err;
    hello->role = PEER_OPERATOR;
    hello->channels = 1;
    text_format(hello->stream, sizeof(hello->stream), "%s",
                pattern_has_wildcard(stream) ? ANY_STREAM : stream);
    client->call = call;
    client->dialer.is_asking_once = !changes_nothing(hello);
    task_defer(client->core, &client->pump);
    while (!call->is_over)
        loop_turn(client->core);
    client->call = NULL;
    if (err->code == 0)
        return whole;
    json_decref(whole);
    return NULL;
}

/* A change goes to a broker that has just answered for the stream, and not to one that hangs. */
static json_t *perform(struct operator_client *client, struct operator_call *call,
                       const char *stream, struct error *err)
{
    if (dialer_has_choice(&client->dialer) && !changes_nothing(&call->hello)) {
        struct operator_call look = { .hello.request = REQUEST_STAT };
        if (call->hello.request == REQUEST_PATTERNS || call->hello.request == REQUEST_PROMOTE)
            look.hello.request = REQUEST_PATTERNS;
        json_decref(perform_here(client, &look, stream, err));
        if (look.is_cancelled || !client->was_heard)
            return NULL;
    }
    return perform_here(client, call, stream, err);
}

json_t *operator_ask(struct operator_client *client, enum request request, const char *stream,
                     const char *argument, struct error *err)
{
    struct operator_call call = { .reason = argument,
                                  .pattern = stream,
                                  .hello.request = (uint8_t)request };
    text_format(call.hello.name, sizeof(call.hello.name), "%s",
                request == REQUEST_FORGET || request == REQUEST_RETRY ||
                        request == REQUEST_PATTERNS || request == REQUEST_PROMOTE
                    ? argument
                    : "");
    return perform(client, &call, stream, err);
}

json_t *operator_list_statuses(struct operator_client *client, const char *stream,
                               struct error *err)
{
    struct operator_call call = { .hello = { .request = REQUEST_LIST, .wants_statuses = true } };
    return perform(client, &call, stream, err);
}

json_t *operator_set_limits(struct operator_client *client, const char *stream,
                            const struct limits_change *change, struct error *err)
{
    struct operator_call call = { .limits = change, .hello.request = REQUEST_SET };
    return perform(client, &call, stream, err);
}

void operator_cancel(struct operator_client *client)
{
    static const struct error stopped = { -ERROR_STOPPED, "the request was given up" };
    struct operator_call *call = client->call;
    if (call == NULL || call->is_over)
        return;
    call->is_cancelled = true;
    *call->err = stopped;
    call->is_over = call->link == NULL;
    if (call->link != NULL)
        link_close(call->link, &stopped);
}

void operator_init(struct operator_client *client, struct core *core, const struct conf *conf,
                   const struct destination *broker)
{
    static const struct link_events events = { .on_welcome = on_welcome,
                                               .on_frame = on_frame,
                                               .on_closed = on_closed };
    client->call = NULL;
    client->core = core;
    task_init(&client->pump, pump);
    dialer_init(&client->dialer,
                &(struct dialer_setup){
                    .link = { client->core, &conf->pipeline, &events, .owner = client },
                    .destination = broker,
                    .wake = &client->pump,
                    .timeout_ns = 0,
                    .is_quiet = true,
                });
}

void operator_destroy(struct operator_client *client)
{
    dialer_destroy(&client->dialer);
    task_cancel(&client->pump);
}

int operator_open(struct operator_client *client, const struct conf *conf,
                  const struct destination *broker, struct error *err)
{
    struct core *core = NULL;
    if (loop_create(&core, err) < 0)
        return error_code(err);
    operator_init(client, core, conf, broker);
    return 0;
}

void operator_close(struct operator_client *client)
{
    operator_destroy(client);
    loop_destroy(client->core);
}
