#include "brokerd/stream/parts.h"

#include "brokerd/store/kinds.h"

static struct stream_parts *parts_of(const struct ingest *ingest)
{
    return OWNER_OF(ingest, struct stream_parts, ingest);
}

static struct store_peers describe_peers(void *owner)
{
    const struct stream_parts *parts = owner;
    const struct ingest *ingest = &parts->ingest;
    struct store_peers peers = {
        .has_sender = !ingest_is_idle(ingest),
        .is_sender_comparing = ingest->link != NULL && ingest->phase == INGEST_COMPARING,
        .is_sender_attached = link_is_open(ingest->link),
    };
    feeds_describe(&parts->feeds, &peers);
    peers.has_receiver |= !groups_are_idle(&parts->groups);
    return peers;
}

static bool is_attached(void *owner, const char *receiver)
{
    const struct stream_parts *parts = owner;
    return feeds_find(&parts->feeds, receiver) != NULL ||
           groups_count_members(&parts->groups, receiver) > 0;
}

static void tell_sender(void *owner, const char *news)
{
    const struct stream_parts *parts = owner;
    stream_tell(&parts->context, parts->ingest.link, news);
}

static void tell_receivers(void *owner, const char *news)
{
    const struct stream_parts *parts = owner;
    feeds_tell(&parts->feeds, news);
    groups_tell(&parts->groups, news);
}

static struct upstream describe_upstream(void *owner)
{
    static const enum upstream_state states[] = {
        [INGEST_IDLE] = UPSTREAM_NONE,         [INGEST_COMPARING] = UPSTREAM_NONE,
        [INGEST_CLEARING] = UPSTREAM_CHANGING, [INGEST_OPENING] = UPSTREAM_OPENING,
        [INGEST_FLOWING] = UPSTREAM_FLOWING,   [INGEST_CLOSING] = UPSTREAM_CLOSING,
    };
    const struct ingest *ingest = &((struct stream_parts *)owner)->ingest;
    return (struct upstream){ states[ingest->phase], ingest_sender(ingest),
                              ingest->direct_addresses, ingest_total_bytes(ingest) };
}

static struct memory_need need_of_sender(void *owner)
{
    return ingest_need(&((struct stream_parts *)owner)->ingest);
}

static bool clear_receivers(struct ingest *ingest)
{
    bool are_groups_clear = groups_let_go(&parts_of(ingest)->groups);
    bool are_followers_clear = primary_let_go(&parts_of(ingest)->replication.primary);
    return feeds_ask_to_rejoin(&parts_of(ingest)->feeds, "the stream has a new sender") &&
           are_groups_clear && are_followers_clear;
}

static bool evict_receivers(struct ingest *ingest)
{
    static const struct error why = {
        -ERROR_SHORTAGE, "its memory is needed for the stream's sender; raise broker.memory_limit, "
                         "or on verbs the broker's \"ulimit -l\""
    };
    bool are_groups_gone = groups_send_away(&parts_of(ingest)->groups, &why);
    bool are_followers_clear = primary_let_go(&parts_of(ingest)->replication.primary);
    return feeds_send_away(&parts_of(ingest)->feeds, &why) && are_groups_gone &&
           are_followers_clear;
}

static bool are_receivers_ready(const struct ingest *ingest)
{
    return feeds_are_ready(&parts_of(ingest)->feeds,
                           groups_count_served(&parts_of(ingest)->groups));
}

static void on_sender_lost(struct ingest *ingest, const char *news)
{
    if (news != NULL)
        tell_receivers(parts_of(ingest), news);
    feeds_on_sender_lost(&parts_of(ingest)->feeds);
}

int parts_init(struct stream_parts *parts, bool was_shown, const struct replication_events *events,
               struct error *err)
{
    static const struct store_events store_events = { describe_peers, is_attached, tell_sender,
                                                      tell_receivers };
    static const struct feed_events feed_events = { describe_upstream, need_of_sender,
                                                    tell_sender };
    static const struct ingest_events ingest_events = { clear_receivers, evict_receivers,
                                                        are_receivers_ready, on_sender_lost };
    const struct store common = { store_kind_for(parts->context.conf),
                                  &parts->context,
                                  &store_events,
                                  parts,
                                  store_terms_alone,
                                  .was_shown = was_shown };
    if (common.kind->create(&parts->store, &common, err) < 0)
        return error_code(err);
    queue_init(&parts->queue, &parts->context, parts->store);
    ingest_init(&parts->ingest, &parts->queue, &ingest_events);
    feeds_init(&parts->feeds, &parts->queue, &feed_events, parts);
    groups_init(&parts->groups, &parts->queue, &feed_events, parts);
    replication_init(&parts->replication, &parts->queue, events, parts);
    return 0;
}

bool parts_have_clients(const struct stream_parts *parts)
{
    return !ingest_is_idle(&parts->ingest) || parts->feeds.count > 0 ||
           !groups_are_idle(&parts->groups);
}

void parts_tell(struct stream_parts *parts, const char *news)
{
    tell_sender(parts, news);
    tell_receivers(parts, news);
}

void parts_delete_stream(struct stream_parts *parts)
{
    if (replication_is_on(&parts->replication)) {
        replication_delete(&parts->replication);
        return;
    }
    queue_close(&parts->queue);
    parts->store->kind->delete_stream(parts->store);
    stream_wake(&parts->context);
}

void parts_destroy(struct stream_parts *parts)
{
    replication_destroy(&parts->replication);
    queue_destroy(&parts->queue);
    parts->store->kind->destroy(parts->store);
    ASSERT(parts->context.charged_bytes == 0);
}
