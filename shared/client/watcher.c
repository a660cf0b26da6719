#include "client/watcher.h"

#include <search.h>
#include <stdlib.h>

#include "base/diag.h"
#include "base/units.h"

/* A record starts with its name, so a name will do as a key. */
static int compare_names(const void *one, const void *other)
{
    return strcmp(one, other);
}

static void wake(struct watcher *watcher)
{
    task_defer(watcher->setup.host.core, &watcher->pump);
}

static struct watched *add(struct watcher *watcher, const char name[NAME_BYTES])
{
    struct watched *stream = calloc(1, watcher->setup.record_bytes);
    if (stream == NULL)
        return NULL;
    memcpy(stream->name, name, sizeof(stream->name));
    if (tsearch(stream, &watcher->index, compare_names) == NULL) {
        free(stream);
        return NULL;
    }
    list_append(&watcher->streams, &stream->node);
    return stream;
}

void watcher_drop(struct watcher *watcher, struct watched *stream)
{
    tdelete(stream, &watcher->index, compare_names);
    list_remove(&stream->node);
    free(stream);
}

static void update(struct watcher *watcher, struct watched *stream, struct news news)
{
    const struct news before = stream->news;
    news_follow(&news, &before);
    stream->news = news;
    if (id_is_zero(news.id))
        stream->news.id = before.id;
    stream->link_number = watcher->link_number;
    watcher->setup.events->on_news(watcher, stream, &before);
}

static int on_news(struct watcher *watcher, struct news news, struct error *err)
{
    struct watched **found = tfind(news.name, &watcher->index, compare_names);
    if (found == NULL && (news_is_last(&news) || news.is_unknown))
        return 0;
    struct watched *stream = found != NULL ? *found : add(watcher, news.name);
    if (stream == NULL)
        return error_no_memory(err);
    /* A stream that cannot be read just now is still the one that it was. */
    bool is_unread = id_is_zero(news.id) && !news_is_last(&news);
    update(watcher, stream, is_unread && found != NULL ? stream->news : news);
    return 0;
}

static void on_listed(struct watcher *watcher, uint64_t unreachable_count)
{
    bool was_current = watcher->is_current;
    if (unreachable_count > watcher->unreachable_count)
        diag_warning("stream %s: %" PRIu64 " stream%s that may have more cannot be reached, since "
                     "no replica that is in sync is up; \"weir cluster status\" tells more",
                     watcher->setup.host.conf->pipeline.stream, unreachable_count,
                     plural(unreachable_count));
    watcher->unreachable_count = unreachable_count;
    if (was_current)
        return;
    LIST_EACH(stream, &watcher->streams, struct watched, node)
        if (stream->link_number != watcher->link_number)
            update(watcher, stream, (struct news){ .state = NEWS_FINISHED });
    watcher->is_current = true;
    watcher->setup.events->on_link_changed(watcher);
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct watcher *watcher = link->owner;
    struct news news;
    uint64_t count = 0;
    if (frame->type == FRAME_NEWS && frame_read(frame, &news, sizeof(news)) &&
        news_is_valid(&news, link->conf->stream))
        return on_news(watcher, news, err);
    if (frame->type != FRAME_LISTED ||
        (frame->bytes == 0 ? watcher->is_current : !frame_read(frame, &count, sizeof(count))))
        return frame_unexpected(frame, err);
    on_listed(watcher, count);
    return 0;
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct watcher *watcher = link->owner;
    const struct pattern_frame frame = pattern_frame_make(link->conf->stream);
    watcher->link_number++;
    watcher->broker_persists = welcome->persists;
    link_send(link, FRAME_PATTERN, &frame, sizeof(frame));
}

static void give_up(struct watcher *watcher, const struct error *why)
{
    diag_error("stream %s: %s", watcher->setup.host.conf->pipeline.stream, why->text);
    watcher->outcome = client_outcome(why);
    wake(watcher);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct watcher *watcher = link->owner;
    struct error loss;
    watcher->link = NULL;
    watcher->is_current = false;
    wake(watcher);
    if (watcher->outcome.code != 0)
        return;
    link_explain(link, why, "the broker", &loss);
    if (dialer_on_lost(&watcher->dialer, link, &loss, dialer_link_lasted(link)) < 0)
        give_up(watcher, &loss);
    watcher->setup.events->on_link_changed(watcher);
}

static void pump(struct task *task)
{
    struct watcher *watcher = OWNER_OF(task, struct watcher, pump);
    const struct client_host *host = &watcher->setup.host;
    struct error err;
    if (watcher->link != NULL || watcher->is_done)
        return;
    if (watcher->outcome.code != 0) {
        watcher->is_done = true;
        host->on_done(host->owner, &watcher->outcome);
    } else if (dialer_dial(&watcher->dialer, &watcher->hello, &watcher->link, &err) < 0) {
        give_up(watcher, &err);
    }
}

void watcher_start(struct watcher *watcher, const struct watcher_setup *setup)
{
    static const struct link_events events = { .on_welcome = on_welcome,
                                               .on_frame = on_frame,
                                               .on_closed = on_closed };
    const struct conf *conf = setup->host.conf;
    struct hello *hello = &watcher->hello;
    *watcher = (struct watcher){
        .setup = *setup,
        .hello = { .role = PEER_OPERATOR,
                   .channels = 1,
                   .request = REQUEST_WATCH,
                   .keeps_cursor = setup->keeps_cursors,
                   .stream = ANY_STREAM },
    };
    text_format(hello->name, sizeof(hello->name), "%s", conf_cursor_name(&conf->receiver));
    list_init(&watcher->streams);
    task_init(&watcher->pump, pump);
    dialer_init(&watcher->dialer,
                &(struct dialer_setup){
                    .link = { setup->host.core, &conf->pipeline, &events, .owner = watcher },
                    .destination = setup->broker,
                    .wake = &watcher->pump,
                    .timeout_ns = conf->pipeline.reconnect_timeout_ns,
                });
    wake(watcher);
}

void watcher_stop(struct watcher *watcher)
{
    if (watcher->outcome.code != 0)
        return;
    error_format(&watcher->outcome, -ERROR_STOPPED, "the watcher was stopped");
    if (watcher->link != NULL)
        link_close(watcher->link, &watcher->outcome);
    wake(watcher);
}

void watcher_destroy(struct watcher *watcher)
{
    LIST_EACH(stream, &watcher->streams, struct watched, node)
        watcher_drop(watcher, stream);
    dialer_destroy(&watcher->dialer);
    task_cancel(&watcher->pump);
}
