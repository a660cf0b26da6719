#include "brokerd/stream/announcer.h"

static uint32_t count_finished(const struct store_status *status)
{
    uint32_t count = 0;
    for (uint32_t i = 0; status->has_ended && i < status->cursor_count; i++)
        count += status->cursors[i].has_finished;
    return count;
}

static void tell(struct announcer *announcer, const struct stream_parts *parts, uint8_t state)
{
    const struct store_status *status = &parts->store->status;
    const struct news *told = &announcer->told;
    struct stream_news stream = {
        { .id = status->id,
          .end = status->end.position,
          .state = state,
          .was_reopened = told->state == NEWS_ABORTED && state == NEWS_OPEN },
        status->cursors,
        status->cursor_count,
    };
    memcpy(stream.news.name, parts->context.name, sizeof(stream.news.name));
    watchers_tell(parts->context.broker->setup.watchers, &stream);
    announcer->told = stream.news;
}

void announcer_pump(struct announcer *announcer, const struct stream_parts *parts)
{
    const struct store_status *status = &parts->store->status;
    const struct news *told = &announcer->told;
    if (!status->is_loaded || parts->store->is_broken)
        return;
    uint32_t finished_count = count_finished(status);
    uint8_t state = id_is_zero(status->id)
                        ? NEWS_DELETED
                        : news_state_of(status->has_ended, status->abort != NULL);
    bool has_changed = state != told->state || !id_equal(status->id, told->id) ||
                       parts->feeds.count < announcer->receiver_count ||
                       finished_count != announcer->finished_count ||
                       (parts->store->terms.serves && !announcer->serves);
    announcer->serves = parts->store->terms.serves;
    announcer->receiver_count = parts->feeds.count;
    announcer->finished_count = finished_count;
    if (has_changed || (announcer->tells_growth && status->end.position != told->end)) {
        announcer->tells_growth = has_changed;
        tell(announcer, parts, state);
    }
}

void announcer_repeat(struct announcer *announcer, const struct stream_parts *parts)
{
    announcer->told.state = NEWS_NONE;
    announcer_pump(announcer, parts);
}

void announcer_close(const struct announcer *announcer, const struct stream_parts *parts)
{
    const struct broker_context *broker = parts->context.broker;
    struct stream_news stream = { .news.state = NEWS_DELETED };
    if (parts->store->kind->takes_payload || id_is_zero(announcer->told.id) || broker->is_stopping)
        return;
    memcpy(stream.news.name, parts->context.name, sizeof(stream.news.name));
    watchers_tell(broker->setup.watchers, &stream);
}
