#include "brokerd/common/watchers.h"

#include "daemon/allocate.h"

static void on_rung(struct job *job)
{
    struct doorbell *doorbell = OWNER_OF(job, struct doorbell, job);
    pthread_mutex_lock(&doorbell->watchers->lock);
    doorbell->is_rung = false;
    if (doorbell->task != NULL)
        task_defer(doorbell->core, doorbell->task);
    pthread_mutex_unlock(&doorbell->watchers->lock);
}

static void ring(struct watchers *watchers, unsigned core_index)
{
    struct doorbell *doorbell = &watchers->doorbells[core_index];
    if (doorbell->task == NULL || doorbell->is_rung)
        return;
    doorbell->is_rung = true;
    watchers->post(doorbell->core, &doorbell->job);
}

void watchers_init(struct watchers *watchers, void (*post)(struct core *core, struct job *job))
{
    *watchers = (struct watchers){ .lock = PTHREAD_MUTEX_INITIALIZER, .post = post };
    list_init(&watchers->watches);
    for (unsigned i = 0; i < CORES_MAX; i++)
        watchers->doorbells[i] = (struct doorbell){ .job.done = on_rung, .watchers = watchers };
}

void watchers_set_task(struct watchers *watchers, unsigned core_index, struct core *core,
                       struct task *task)
{
    pthread_mutex_lock(&watchers->lock);
    watchers->doorbells[core_index].core = core;
    watchers->doorbells[core_index].task = task;
    pthread_mutex_unlock(&watchers->lock);
}

void watchers_wake_cores(struct watchers *watchers)
{
    pthread_mutex_lock(&watchers->lock);
    for (unsigned i = 0; i < CORES_MAX; i++)
        ring(watchers, i);
    pthread_mutex_unlock(&watchers->lock);
}

void watchers_add(struct watchers *watchers, struct watch *watch)
{
    watch->pending = require_memory(json_object());
    pthread_mutex_lock(&watchers->lock);
    list_append(&watchers->watches, &watch->node);
    watch->arrival = ++watchers->arrivals;
    for (unsigned i = 0; i < CORES_MAX; i++)
        ring(watchers, i);
    pthread_mutex_unlock(&watchers->lock);
}

void watchers_remove(struct watchers *watchers, struct watch *watch)
{
    pthread_mutex_lock(&watchers->lock);
    list_remove(&watch->node);
    pthread_mutex_unlock(&watchers->lock);
    json_decref(watch->pending);
}

bool watchers_include(struct watchers *watchers, const struct pattern *pattern)
{
    bool is_included = false;
    pthread_mutex_lock(&watchers->lock);
    LIST_EACH(watch, &watchers->watches, struct watch, node)
        is_included |= pattern_equal(&watch->pattern, pattern);
    pthread_mutex_unlock(&watchers->lock);
    return is_included;
}

void watchers_answer(struct watchers *watchers, unsigned core_index, void (*repeat)(void *context),
                     void *context)
{
    struct doorbell *doorbell = &watchers->doorbells[core_index];
    pthread_mutex_lock(&watchers->lock);
    uint64_t arrivals = watchers->arrivals;
    pthread_mutex_unlock(&watchers->lock);
    if (doorbell->answered == arrivals)
        return;
    repeat(context);
    pthread_mutex_lock(&watchers->lock);
    doorbell->answered = arrivals;
    LIST_EACH(watch, &watchers->watches, struct watch, node)
        ring(watchers, watch->core_index);
    pthread_mutex_unlock(&watchers->lock);
}

bool watchers_have_answered(struct watchers *watchers, const struct watch *watch)
{
    bool have_all = true;
    pthread_mutex_lock(&watchers->lock);
    for (unsigned i = 0; i < CORES_MAX; i++)
        have_all &= watchers->doorbells[i].task == NULL ||
                    watchers->doorbells[i].answered >= watch->arrival;
    pthread_mutex_unlock(&watchers->lock);
    return have_all;
}

static struct news news_for(const struct watch *watch, const struct stream_news *stream)
{
    struct news news = stream->news;
    for (uint32_t i = 0; i < stream->cursor_count && news.state != NEWS_OPEN; i++) {
        const struct cursor *cursor = &stream->cursors[i];
        if (cursor->has_finished && cursor->mark.position == news.end &&
            strcmp(cursor->name, watch->pattern.receiver) == 0)
            news.state = NEWS_FINISHED;
    }
    return news;
}

static struct news unpack(const json_t *value)
{
    struct news news;
    memcpy(&news, json_string_value(value), sizeof(news));
    return news;
}

static void put(struct watch *watch, const struct news *news)
{
    if (json_object_set_new(watch->pending, news->name,
                            json_stringn_nocheck((const char *)news, sizeof(*news))) < 0)
        require_memory(NULL);
}

static void put_later(struct watch *watch, struct news news)
{
    const json_t *pending = json_object_get(watch->pending, news.name);
    const struct news earlier = pending != NULL ? unpack(pending) : (struct news){ 0 };
    news_follow(&news, &earlier);
    put(watch, &news);
}

void watchers_put(struct watchers *watchers, struct watch *watch, struct news news)
{
    pthread_mutex_lock(&watchers->lock);
    put_later(watch, news);
    pthread_mutex_unlock(&watchers->lock);
}

void watchers_tell(struct watchers *watchers, const struct stream_news *stream)
{
    pthread_mutex_lock(&watchers->lock);
    LIST_EACH(watch, &watchers->watches, struct watch, node) {
        if (!pattern_matches(watch->pattern.text, stream->news.name))
            continue;
        put_later(watch, news_for(watch, stream));
        ring(watchers, watch->core_index);
    }
    pthread_mutex_unlock(&watchers->lock);
}

void watchers_tell_stored(struct watchers *watchers, struct watch *watch,
                          const struct stream_news *stream)
{
    const struct news news = news_for(watch, stream);
    pthread_mutex_lock(&watchers->lock);
    if (!news_is_last(&news) && json_object_get(watch->pending, news.name) == NULL)
        put(watch, &news);
    pthread_mutex_unlock(&watchers->lock);
}

bool watchers_take(struct watchers *watchers, struct watch *watch, struct news *news)
{
    pthread_mutex_lock(&watchers->lock);
    void *first = json_object_iter(watch->pending);
    if (first != NULL) {
        *news = unpack(json_object_iter_value(first));
        json_object_del(watch->pending, news->name);
    }
    pthread_mutex_unlock(&watchers->lock);
    return first != NULL;
}
