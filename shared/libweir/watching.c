/* A handle that watches for streams gives the name of each as one message. */
#include <stdlib.h>

#include "client/receiver/setup.h"
#include "client/watcher.h"
#include "libweir/handle.h"

struct record {
    struct watched stream;
    struct list node; /* under the monitor's lock, while the program has yet to take it */
};

/* A name that the program holds. */
struct given_name {
    struct list node;
    char text[NAME_BYTES];
};

struct watching {
    weir_handle *handle;
    struct client_host host;
    struct destination broker;
    struct watcher watcher;
    struct task follow_stop;
    bool has_started;

    /* Under the monitor's lock. */
    struct list found;
    struct list given;
    bool has_connected;
    bool is_stopping;
    struct error outcome; /* has a code once the watcher is done */
};

static void on_follow_stop(struct task *task)
{
    struct watching *self = OWNER_OF(task, struct watching, follow_stop);
    if (self->has_started)
        watcher_stop(&self->watcher);
}

static int create(weir_handle *handle, const struct weir_options *options, struct error *err)
{
    struct watching *self = handle->client = calloc(1, sizeof(*self));
    if (self == NULL)
        return error_no_memory(err);
    self->handle = handle;
    list_init(&self->found);
    list_init(&self->given);
    task_init(&self->follow_stop, on_follow_stop);
    handle->monitor.task = &self->follow_stop;
    return 0;
}

static void destroy(weir_handle *handle)
{
    struct watching *self = handle->client;
    LIST_EACH(name, &self->given, struct given_name, node)
        free(name);
    free(self);
}

static void on_news(struct watcher *watcher, struct watched *stream, const struct news *before)
{
    struct watching *self = OWNER_OF(watcher, struct watching, watcher);
    struct record *record = OWNER_OF(stream, struct record, stream);
    const struct news *news = &stream->news;
    bool is_new = before->state == NEWS_NONE || watched_is_replaced(stream, before) ||
                  news->was_reopened ||
                  (before->state == NEWS_ABORTED && news->state != NEWS_ABORTED);
    if (before->state == NEWS_NONE)
        list_init(&record->node);
    monitor_lock(&self->handle->monitor);
    if (news_is_last(news)) {
        list_remove(&record->node);
    } else if (is_new && !list_is_linked(&record->node)) {
        list_append(&self->found, &record->node);
        monitor_signal(&self->handle->monitor);
    }
    monitor_unlock(&self->handle->monitor);
    stream->news.was_reopened = false;
    if (news_is_last(news))
        watcher_drop(watcher, stream);
}

static void on_link_changed(struct watcher *watcher)
{
    struct watching *self = OWNER_OF(watcher, struct watching, watcher);
    monitor_lock(&self->handle->monitor);
    self->has_connected |= watcher->is_current;
    monitor_signal(&self->handle->monitor);
    monitor_unlock(&self->handle->monitor);
}

static void fail(weir_handle *handle, const struct error *why)
{
    struct watching *self = handle->client;
    monitor_lock(&handle->monitor);
    self->outcome = *why;
    list_init(&self->found);
    monitor_signal(&handle->monitor);
    monitor_unlock(&handle->monitor);
}

static void on_done(void *owner, const struct error *outcome)
{
    struct watching *self = owner;
    fail(self->handle, outcome);
    self->host.on_done(self->host.owner, outcome);
}

static int start(weir_handle *handle, struct client_host host, struct error *err)
{
    static const struct watcher_events events = { on_news, on_link_changed };
    struct watching *self = handle->client;
    if (destination_read(&self->broker, host.conf, receiver_destination_keys, true, err) < 0 ||
        handle_claim_devices(&self->broker, err) < 0)
        return error_code(err);
    self->host = host;
    host.on_done = on_done;
    host.owner = self;
    watcher_start(&self->watcher,
                  &(struct watcher_setup){
                      host, &self->broker, &events, sizeof(struct record),
                      conf_is_member(&host.conf->receiver) ||
                          (!handle->is_anonymous && conf_keeps_cursor(&host.conf->receiver)) });
    self->has_started = true;
    return 0;
}

static void cancel(weir_handle *handle)
{
    on_follow_stop(&((struct watching *)handle->client)->follow_stop);
}

static void detach(weir_handle *handle)
{
    struct watching *self = handle->client;
    monitor_lock(&handle->monitor);
    handle->monitor.task = NULL;
    monitor_unlock(&handle->monitor);
    task_cancel(&self->follow_stop);
    if (self->has_started)
        watcher_destroy(&self->watcher);
}

static int check_running(const struct watching *self, struct error *err)
{
    if (self->is_stopping)
        return error_set(err, -EINVAL, "this watcher has been stopped; open another");
    if (self->outcome.code != 0)
        *err = self->outcome;
    return self->outcome.code;
}

static int await_start(weir_handle *handle, struct deadline *deadline, struct error *err)
{
    const struct watching *self = handle->client;
    while (!self->has_connected)
        if (check_running(self, err) < 0 || monitor_wait(&handle->monitor, deadline, err) < 0)
            return error_code(err);
    return 0;
}

static int stop(weir_handle *handle, struct deadline *deadline, struct error *err)
{
    struct watching *self = handle->client;
    if (!self->is_stopping) {
        self->is_stopping = true;
        monitor_signal(&handle->monitor);
        monitor_wake_core(&handle->monitor);
    }
    while (self->outcome.code == 0)
        if (monitor_wait(&handle->monitor, deadline, err) < 0)
            return error_code(err);
    return 0;
}

static void get_progress(const weir_handle *handle, struct weir_progress *progress)
{
    *progress = (struct weir_progress){ 0 };
}

static void *take(weir_handle *handle, struct weir_message *message, size_t bytes,
                  struct deadline *deadline, struct error *err)
{
    struct watching *self = handle->client;
    while (self->is_stopping || list_is_empty(&self->found))
        if (check_running(self, err) < 0 || monitor_wait(&handle->monitor, deadline, err) < 0)
            return NULL;
    struct record *record = OWNER_OF(self->found.next, struct record, node);
    struct given_name *name = malloc(sizeof(*name));
    if (name == NULL) {
        (void)error_no_memory(err);
        return NULL;
    }
    memcpy(name->text, record->stream.name, sizeof(name->text));
    list_remove(&record->node);
    list_append(&self->given, &name->node);
    *message = (struct weir_message){ .data = name->text, .bytes = strlen(name->text) };
    return name;
}

static void release(weir_handle *handle, void *holder)
{
    struct given_name *name = holder;
    list_remove(&name->node);
    free(name);
}

const struct handle_role watcher_role = {
    .noun = "watcher",
    .counted_as = ROLE_RECEIVER,
    .create = create,
    .destroy = destroy,
    .start = start,
    .fail = fail,
    .cancel = cancel,
    .detach = detach,
    .await_start = await_start,
    .stop = stop,
    .get_progress = get_progress,
    .take = take,
    .release = release,
};
