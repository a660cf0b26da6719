#include "brokerd/stream/relay.h"

#include <stdlib.h>

#include "brokerd/cluster/directory.h"
#include "daemon/allocate.h"

#define REST_NS (250 * MILLISECOND)

static const struct broker_context *broker_of(const struct relays *relays)
{
    return relays->request->requests->broker;
}

static bool is_own(const struct relay *relay)
{
    return relay->identity == directory_identity(broker_of(relay->relays)->setup.directory);
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct relay *relay = link->owner;
    const struct pattern_frame frame = pattern_frame_make(relay->relays->request->pattern);
    relay->has_ended = false;
    if (frame.pattern[0] != '\0')
        link_send(link, FRAME_PATTERN, &frame, sizeof(frame));
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct relay *relay = link->owner;
    struct operator_request *request = relay->relays->request;
    const struct frame_header header = { frame->type, frame->bytes };
    size_t total = relay->frame_bytes + sizeof(header) + frame->bytes;
    char notice[ERROR_TEXT_BYTES];
    if (frame->type == FRAME_NOTICE) {
        link_notify(request->link, text_format(notice, sizeof(notice), "broker %s: %.*s",
                                               relay->name, (int)frame->bytes, frame->body));
        return 0;
    }
    if (total > relay->frame_capacity) {
        relay->frame_capacity = 2 * total;
        relay->frames = reallocate(relay->frames, relay->frame_capacity, 1);
    }
    memcpy(relay->frames + relay->frame_bytes, &header, sizeof(header));
    memcpy(relay->frames + relay->frame_bytes + sizeof(header), frame->body, frame->bytes);
    relay->frame_bytes = total;
    request_wake(request);
    return 0;
}

static void note_failure(struct relay *relay)
{
    relay->failures++;
    relay->relays->losses++;
    relay->frame_bytes = relay->listed_turn = 0;
    json_object_clear(relay->heard);
    relay->dial_ns = relay->relays->request->stays_open
                         ? core_now(broker_of(relay->relays)->core) + REST_NS
                         : FOREVER;
}

static void on_closed(struct link *link, const struct error *why)
{
    struct relay *relay = link->owner;
    relay->link = NULL;
    relay->has_ended = true;
    relay->dial_ns = FOREVER;
    if (why->code != 0 || relay->relays->request->stays_open)
        note_failure(relay);
    request_wake(relay->relays->request);
}

static void dial(struct relay *relay)
{
    static const struct link_events events = { .on_welcome = on_welcome,
                                               .on_frame = on_frame,
                                               .on_closed = on_closed };
    const struct broker_context *broker = broker_of(relay->relays);
    const struct link_setup setup = { broker->core, &broker->conf->pipeline, &events, relay,
                                      .stats = NULL };
    struct error ignored;
    if (directory_plan(broker->setup.directory, relay->identity, &relay->plan, &ignored) < 0) {
        relay->has_ended = true;
        note_failure(relay);
        return;
    }
    relay->link =
        require_memory(link_dial(&setup, &relay->plan, relay->failures, &relay->relays->hello));
    relay->link->passes_notices = true;
}

struct relay *relays_find(const struct relays *relays, uint64_t identity)
{
    LIST_EACH(relay, &relays->list, struct relay, node)
        if (relay->identity == identity)
            return relay;
    return NULL;
}

static void note_broker(const struct broker_entry *entry, const struct broker_view *view,
                        void *context)
{
    struct relays *relays = context;
    struct relay *relay = relays_find(relays, entry->identity);
    if (relay == NULL) {
        relay = allocate(1, sizeof(*relay));
        relay->relays = relays;
        relay->identity = entry->identity;
        relay->heard = require_memory(json_object());
        list_append(&relays->list, &relay->node);
    }
    memcpy(relay->name, view->name, sizeof(relay->name));
    relay->is_up = view->is_up;
}

static void follow_brokers(struct relays *relays)
{
    struct directory *directory = broker_of(relays)->setup.directory;
    relays->seen_changes = directory_broker_changes(directory);
    LIST_EACH(relay, &relays->list, struct relay, node)
        relay->is_up = false;
    directory_each_broker(directory, note_broker, relays);
}

void relays_pump(struct relays *relays)
{
    static const struct error down = { -ERROR_AWAY, "the broker is down" };
    const struct broker_context *broker = broker_of(relays);
    if (relays->seen_changes != directory_broker_changes(broker->setup.directory))
        follow_brokers(relays);
    LIST_EACH(relay, &relays->list, struct relay, node) {
        if (relay->link != NULL && !relay->is_up)
            link_close(relay->link, &down);
        if (relay->link != NULL || !relay->is_up || is_own(relay))
            continue;
        if (core_now(broker->core) >= relay->dial_ns)
            dial(relay);
        if (relay->link == NULL)
            request_wake_at(relays->request, relay->dial_ns);
    }
}

bool relays_have_ended(const struct relays *relays)
{
    LIST_EACH(relay, &relays->list, struct relay, node)
        if (relay->is_up && !relay->has_ended && relay->listed_turn == 0 && !is_own(relay))
            return false;
    return true;
}

static bool let_go(struct operator_request *request)
{
    struct relays *relays = request->relays;
    LIST_EACH(relay, &relays->list, struct relay, node) {
        if (relay->link != NULL) {
            link_close(relay->link, NULL);
            continue;
        }
        list_remove(&relay->node);
        json_decref(relay->heard);
        free(relay->frames);
        free(relay);
    }
    if (!list_is_empty(&relays->list))
        return false;
    free(relays);
    return true;
}

void relays_start(struct operator_request *request)
{
    const struct hello *asked = &request->link->hello;
    struct relays *relays = request->relays = allocate(1, sizeof(*relays));
    request->let_go = let_go;
    relays->request = request;
    relays->hello = (struct hello){ .role = PEER_OPERATOR,
                                    .channels = 1,
                                    .keeps_cursor = asked->keeps_cursor,
                                    .request = asked->request,
                                    .wants_statuses = asked->wants_statuses,
                                    .features = FEATURE_RELAYED,
                                    .stream = ANY_STREAM };
    memcpy(relays->hello.name, asked->name, sizeof(asked->name));
    list_init(&relays->list);
    follow_brokers(relays);
    relays_pump(relays);
}
