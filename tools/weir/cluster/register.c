#include "weir/cluster/register.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "reactor/loop.h"

static void take(struct authority_watcher *watcher, const struct authority_entry *entries,
                 size_t count, bool is_whole)
{
    struct cluster_register *known = OWNER_OF(watcher, struct cluster_register, watcher);
    pthread_mutex_lock(&known->lock);
    if (is_whole) {
        json_decref(known->values);
        known->values = require_memory(json_object());
        known->loss.code = 0;
    }
    for (const struct authority_entry *at = entries; at < entries + count; at++)
        if (at->value == NULL)
            json_object_del(known->values, at->key);
        else if (json_object_set_new_nocheck(known->values, at->key,
                                             json_string_nocheck(at->value)) < 0)
            require_memory(NULL);
    pthread_cond_signal(&known->has_news);
    pthread_mutex_unlock(&known->lock);
}

static void on_listed(struct authority_watcher *watcher, const struct authority_entry *entries,
                      size_t count)
{
    take(watcher, entries, count, true);
}

static void on_changed(struct authority_watcher *watcher, const struct authority_entry *entries,
                       size_t count)
{
    take(watcher, entries, count, false);
}

static void on_lost(struct authority_watcher *watcher, const struct error *why)
{
    struct cluster_register *known = OWNER_OF(watcher, struct cluster_register, watcher);
    pthread_mutex_lock(&known->lock);
    known->loss = *why;
    pthread_cond_signal(&known->has_news);
    pthread_mutex_unlock(&known->lock);
}

int register_open(struct cluster_register *known, const struct conf *conf, struct error *err)
{
    *known = (struct cluster_register){ .conf = conf,
                                        .watcher = { on_listed, on_changed, on_lost },
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .has_news = PTHREAD_COND_INITIALIZER };
    if (!conf_has_etcd(conf))
        return error_set(err, -EINVAL,
                         "cluster.etcd is not set; give the brokers' configuration with -c");
    if (etcd_check(conf, err) < 0 || loop_create(&known->core, err) < 0 ||
        etcd_create(&known->authority, conf, err) < 0)
        return error_code(err);
    known->authority->ops->watch(known->authority, &known->watcher);
    return 0;
}

void register_close(struct cluster_register *known)
{
    if (known->authority != NULL)
        etcd_destroy(known->authority);
    if (known->core != NULL)
        loop_destroy(known->core);
    json_decref(known->values);
}

static void count_key(struct census *census, const char *key, const char *value)
{
    struct listed_broker *broker = &census->brokers[census->broker_count];
    struct listed_stream *stream = &census->streams[census->stream_count];
    const char *name = keys_find_name(key, KEYS_OF_BROKERS);
    if (name != NULL && keys_parse_broker(value, &broker->entry)) {
        text_format(broker->name, sizeof(broker->name), "%s", name);
        census->broker_count++;
    }
    name = keys_find_name(key, KEYS_OF_STREAMS);
    if (name != NULL && keys_parse_record(value, &stream->record) &&
        stream_record_is_live(&stream->record)) {
        text_format(stream->name, sizeof(stream->name), "%s", name);
        census->stream_count++;
    }
}

/* Both kinds of item start with their names. */
static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void fill_census(struct census *census, json_t *values)
{
    census->cluster_id = identity_parse(json_string_value(json_object_get(values, KEY_OF_ID)));
    census->brokers = allocate(json_object_size(values) + 1, sizeof(*census->brokers));
    census->streams = allocate(json_object_size(values) + 1, sizeof(*census->streams));
    for (void *at = json_object_iter(values); at != NULL; at = json_object_iter_next(values, at))
        count_key(census, json_object_iter_key(at), json_string_value(json_object_iter_value(at)));
    qsort(census->brokers, census->broker_count, sizeof(*census->brokers), compare_names);
    qsort(census->streams, census->stream_count, sizeof(*census->streams), compare_names);
}

int register_take_census(struct cluster_register *known, struct census *census, struct error *err)
{
    *census = (struct census){ 0 };
    pthread_mutex_lock(&known->lock);
    while (known->values == NULL && known->loss.code == 0)
        pthread_cond_wait(&known->has_news, &known->lock);
    *err = known->loss;
    if (err->code == 0)
        fill_census(census, known->values);
    pthread_mutex_unlock(&known->lock);
    if (err->code != 0 || census->cluster_id != 0)
        return err->code;
    return error_set(err, -ENOENT,
                     "etcd holds no cluster under %s; check cluster.etcd and cluster.prefix, or "
                     "start a broker",
                     known->conf->cluster.prefix);
}

static void on_answered(struct job *job)
{
    OWNER_OF(job, struct authority_call, job)->core = NULL;
}

static int perform(struct cluster_register *known, struct authority_call *call, struct error *err)
{
    free(call->found);
    call->core = known->core;
    call->job.done = on_answered;
    known->authority->ops->submit(known->authority, call);
    while (call->core != NULL)
        loop_turn(known->core);
    *err = call->error;
    return err->code;
}

/* Returns 1 once it is done. The call has what etcd last answered. */
static int try_change(struct cluster_register *known, struct authority_call *call,
                      const struct listed_broker *broker, const bool *is_draining,
                      struct error *err)
{
    struct broker_entry entry;
    if (!keys_parse_broker(call->found, &entry) || entry.identity != broker->entry.identity)
        return error_set(err, -ENOENT,
                         "%s has just been removed or replaced; see \"weir cluster status\"",
                         broker->name);
    entry.is_draining = is_draining != NULL && *is_draining;
    char *value = is_draining != NULL ? require_memory(keys_format_broker(&entry)) : NULL;
    call->verb = AUTHORITY_SWAP;
    call->value = value;
    call->revision = call->found_revision;
    int status = perform(known, call, err);
    free(value);
    return status < 0 ? error_prefix(err, "the change may or may not have been made")
                      : call->has_swapped;
}

int register_change_broker(struct cluster_register *known, const struct listed_broker *broker,
                           const bool *is_draining, struct error *err)
{
    struct authority_call call = { .verb = AUTHORITY_READ };
    text_format(call.key, sizeof(call.key), KEYS_OF_BROKERS "%s", broker->name);
    int status = perform(known, &call, err);
    while (status == 0)
        status = try_change(known, &call, broker, is_draining, err);
    free(call.found);
    return status < 0 ? status : 0;
}

void census_destroy(struct census *census)
{
    free(census->brokers);
    free(census->streams);
}

const struct listed_broker *census_find_broker(const struct census *census, const char *name,
                                               struct error *err)
{
    char names[ERROR_TEXT_BYTES / 2] = "";
    for (size_t i = 0; i < census->broker_count; i++) {
        if (strcmp(census->brokers[i].name, name) == 0)
            return &census->brokers[i];
        text_append(names, sizeof(names), "%s%s", i > 0 ? ", " : "", census->brokers[i].name);
    }
    error_format(err, -ENOENT, "no broker is called %s; there are: %s", name,
                 names[0] != '\0' ? names : "none");
    return NULL;
}

size_t census_count_replicas(const struct census *census, uint64_t identity, size_t *primaries)
{
    size_t count = 0;
    *primaries = 0;
    for (size_t i = 0; i < census->stream_count; i++) {
        int index = stream_record_find(&census->streams[i].record, identity);
        count += index >= 0;
        *primaries += index == 0;
    }
    return count;
}
