/* This file makes the directory, and keeps it up with etcd. */
#include <stdlib.h>

#include "brokerd/cluster/directory_internal.h"
#include "brokerd/common/watchers.h"
#include "daemon/allocate.h"

static void count_change(struct directory *directory)
{
    directory->changes++;
    if (directory->watchers != NULL)
        watchers_wake_cores(directory->watchers);
}

void directory_note_change(struct directory *directory)
{
    directory->general_changes = directory->changes + 1;
    count_change(directory);
}

void directory_note_stream_change(struct directory *directory, const char *stream)
{
    directory->recent_hashes[directory->changes % RECENT_CHANGES] = name_hash(stream);
    count_change(directory);
}

struct stream_filter directory_take_changes(struct directory *directory, uint64_t *seen)
{
    struct stream_filter filter;
    directory_lock(directory);
    uint64_t changes = directory->changes;
    bool concerns_all = directory->general_changes > *seen || changes - *seen > RECENT_CHANGES;
    memset(&filter, concerns_all ? 0xff : 0, sizeof(filter));
    for (uint64_t change = *seen; change < changes && !concerns_all; change++) {
        uint32_t hash = directory->recent_hashes[change % RECENT_CHANGES];
        filter.words[hash % STREAM_FILTER_BITS / 64] |= 1ULL << hash % 64;
    }
    directory_unlock(directory);
    *seen = changes;
    return filter;
}

void directory_note_broker_change(struct directory *directory)
{
    directory->broker_changes++;
    directory_note_change(directory);
}

static void take_id(struct directory *directory, const struct authority_entry *entries,
                    size_t count)
{
    for (const struct authority_entry *entry = entries; entry < entries + count; entry++) {
        if (strcmp(entry->key, KEY_OF_ID) == 0) {
            directory->stored_id = identity_parse(entry->value);
            directory->id_revision = entry->revision;
            directory_note_broker_change(directory);
        }
    }
}

static void take(struct directory *directory, const struct authority_entry *entries, size_t count,
                 bool is_listed)
{
    for (const struct authority_entry *entry = entries; entry < entries + count; entry++) {
        const char *broker = keys_find_name(entry->key, KEYS_OF_BROKERS);
        const char *stream = keys_find_name(entry->key, KEYS_OF_STREAMS);
        if (broker != NULL)
            members_take(directory, broker, entry);
        else if (stream != NULL)
            records_take(directory, stream, entry, is_listed);
        else if (strncmp(entry->key, KEYS_OF_PATTERNS, strlen(KEYS_OF_PATTERNS)) == 0)
            pattern_keys_take(directory, entry->key + strlen(KEYS_OF_PATTERNS), entry);
    }
}

static void on_listed(struct authority_watcher *watcher, const struct authority_entry *entries,
                      size_t count)
{
    struct directory *directory = OWNER_OF(watcher, struct directory, watcher);
    directory_lock(directory);
    if (directory->trouble.code != 0 && directory->listings > 0)
        diag_info("etcd answers again");
    directory->trouble.code = 0;
    directory->listings++;
    directory->stored_id = directory->id_revision = 0;
    take_id(directory, entries, count);
    if (!directory_is_astray(directory)) {
        uint64_t news_count = directory->news_count;
        directory->own_revision = 0;
        LIST_EACH(member, &directory->members, struct member, node)
            member->revision = 0;
        json_object_clear(directory->patterns);
        directory->may_write_patterns = true;
        take(directory, entries, count, true);
        records_end_listing(directory, news_count);
        members_sweep(directory);
    }
    directory_note_broker_change(directory);
    directory_unlock(directory);
}

static void on_changed(struct authority_watcher *watcher, const struct authority_entry *entries,
                       size_t count)
{
    struct directory *directory = OWNER_OF(watcher, struct directory, watcher);
    directory_lock(directory);
    take_id(directory, entries, count);
    if (!directory_is_astray(directory))
        take(directory, entries, count, false);
    members_sweep(directory);
    directory_unlock(directory);
}

static void on_lost(struct authority_watcher *watcher, const struct error *why)
{
    struct directory *directory = OWNER_OF(watcher, struct directory, watcher);
    directory_lock(directory);
    bool is_news = directory->trouble.code != -ERROR_AWAY;
    error_format(&directory->trouble, -ERROR_AWAY, "%s", why->text);
    if (is_news) {
        diag_warning("%s; until it answers, %s", why->text,
                     directory->is_ready ? "no stream starts or fails over"
                                         : "this broker serves nobody");
        directory_note_broker_change(directory);
    }
    directory_unlock(directory);
}

struct directory *directory_create(const struct directory_setup *setup)
{
    struct directory *directory = allocate(1, sizeof(*directory));
    *directory = (struct directory){ *setup,
                                     .own.identity = setup->identity,
                                     .watcher = { on_listed, on_changed, on_lost },
                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .trouble = { -EINPROGRESS, "etcd has not answered yet" },
                                     .cluster_id = setup->cluster_id,
                                     .streams = require_memory(json_object()),
                                     .patterns = require_memory(json_object()),
                                     .pattern_wishes = require_memory(json_object()) };
    text_format(directory->name, sizeof(directory->name), "%s", setup->name);
    text_format(directory->own.host, sizeof(directory->own.host), "%s", setup->host);
    list_init(&directory->members);
    list_init(&directory->changed);
    return directory;
}

void directory_start(struct directory *directory, const char *addresses)
{
    struct authority *authority = directory->setup.authority;
    text_format(directory->own.addresses, sizeof(directory->own.addresses), "%s", addresses);
    authority->ops->watch(authority, &directory->watcher);
}

void directory_destroy(struct directory *directory)
{
    records_destroy(directory);
    for (struct list *node = directory->members.next, *next; node != &directory->members;
         node = next) {
        next = node->next;
        free(OWNER_OF(node, struct member, node));
    }
    json_decref(directory->patterns);
    json_decref(directory->pattern_wishes);
    free(directory->loads);
    free(directory);
}

uint64_t directory_identity(const struct directory *directory)
{
    return directory->own.identity;
}

bool directory_is_ready(struct directory *directory)
{
    return directory->is_ready;
}

int directory_check_etcd(struct directory *directory, struct error *err)
{
    int status = 0;
    directory_lock(directory);
    if (directory->trouble.code != 0)
        status = error_set(err, -ERROR_AWAY, "%s", directory->trouble.text);
    else if (directory_is_astray(directory))
        status = error_set(err, -ERROR_AWAY, "etcd now holds another cluster");
    else if (!directory->is_ready)
        status = error_set(err, -ERROR_AWAY, "the broker has yet to register in etcd");
    directory_unlock(directory);
    return status;
}

uint64_t directory_changes(struct directory *directory)
{
    return directory->changes;
}

uint64_t directory_broker_changes(struct directory *directory)
{
    return directory->broker_changes;
}

void directory_note_sender(struct directory *directory, bool has_come)
{
    directory->senders += has_come ? 1 : UINT_MAX;
    watchers_wake_cores(directory->watchers);
}
