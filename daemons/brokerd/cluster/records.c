/* This file keeps the directory's streams, and reads and changes their records in etcd. */
#include <stdlib.h>

#include "brokerd/cluster/directory_internal.h"
#include "daemon/allocate.h"

struct stream_entry {
    struct list node; /* among the changed */
    char name[NAME_BYTES];
    struct stream_record record;
    struct stream_record stored;
    uint64_t revision;
    uint64_t news_count; /* the directory's, when etcd was last heard on it */
    uint64_t own_epoch;
    uint64_t epoch_ns; /* when its record last went from one epoch to another, or 0 */
    uint64_t settled_version;
    bool has_copy;
};

static struct stream_entry *entry_in(const json_t *value)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): Jansson's object serves as a hash table */
    return (struct stream_entry *)(intptr_t)json_integer_value(value);
}

static struct stream_entry *find(const struct directory *directory, const char *stream)
{
    return entry_in(json_object_get(directory->streams, stream));
}

static struct stream_entry *find_or_add(struct directory *directory, const char *stream)
{
    struct stream_entry *entry = find(directory, stream);
    if (entry != NULL)
        return entry;
    entry = allocate(1, sizeof(*entry));
    list_init(&entry->node);
    text_format(entry->name, sizeof(entry->name), "%s", stream);
    if (json_object_set_new(directory->streams, stream, json_integer((intptr_t)entry)) < 0)
        require_memory(NULL);
    return entry;
}

static void note_change(struct directory *directory, struct stream_entry *entry)
{
    if (!list_is_linked(&entry->node))
        list_append(&directory->changed, &entry->node);
    directory_note_stream_change(directory, entry->name);
}

static void set_record(struct directory *directory, struct stream_entry *entry,
                       const struct stream_record *record)
{
    members_count(directory, &entry->record, -1);
    members_count(directory, record, 1);
    if (entry->record.epoch != 0 && entry->record.epoch != record->epoch)
        entry->epoch_ns = core_now(directory->first->core);
    entry->record = *record;
}

/* A broker with no copy has nothing to hold against a restored etcd that has since moved on. */
static bool gives_way(const struct stream_entry *entry)
{
    const struct stream_record *stored = &entry->stored;
    if (stream_record_follows(stored, &entry->record))
        return true;
    return !entry->has_copy && stored->version != 0 &&
           (!stream_record_follows(&entry->record, stored) ||
            (stored->forced_epoch == stored->epoch &&
             stored->forced_epoch != entry->record.forced_epoch));
}

static void set_stored(struct directory *directory, struct stream_entry *entry, const char *value,
                       uint64_t revision)
{
    struct stream_record stored;
    bool is_valid = keys_parse_record(value, &stored);
    entry->news_count = ++directory->news_count;
    if (revision == entry->revision && stream_record_equal(&stored, &entry->stored))
        return;
    if (value != NULL && !is_valid)
        diag_warning("stream %s: what etcd holds for it is no record, and counts as lost",
                     entry->name);
    entry->stored = stored;
    entry->revision = revision;
    if (gives_way(entry))
        set_record(directory, entry, &stored);
    note_change(directory, entry);
}

/* The watch may be behind a call's answer. */
void records_take(struct directory *directory, const char *stream,
                  const struct authority_entry *entry, bool is_listed)
{
    struct stream_entry *own = find_or_add(directory, stream);
    if (is_listed || entry->value == NULL || entry->revision > own->revision)
        set_stored(directory, own, entry->value, entry->revision);
}

void records_end_listing(struct directory *directory, uint64_t news_count)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(directory->streams, name, value)
        if (entry_in(value)->news_count <= news_count)
            set_stored(directory, entry_in(value), NULL, 0);
}

void records_destroy(struct directory *directory)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(directory->streams, name, value)
        free(entry_in(value));
    json_decref(directory->streams);
}

static void fill_view(const struct directory *directory, const struct stream_entry *entry,
                      struct stream_view *view)
{
    *view = (struct stream_view){ 0 };
    if (entry == NULL)
        return;
    view->record = entry->record;
    view->stored = entry->stored;
    view->revision = entry->revision;
    view->own_epoch = entry->own_epoch;
    view->settled_version = entry->settled_version;
    for (unsigned i = 0; i < entry->record.count; i++)
        view->replicas[i] = members_view(directory, entry->record.replicas[i]);
    struct broker_view *primary = &view->replicas[0];
    view->is_primary_unseen =
        entry->record.count > 0 && !primary->is_up && primary->down_ns < entry->epoch_ns;
    if (view->is_primary_unseen)
        primary->down_ns = entry->epoch_ns;
}

void directory_view(struct directory *directory, const char *stream, struct stream_view *view)
{
    directory_lock(directory);
    fill_view(directory, find(directory, stream), view);
    directory_unlock(directory);
}

void directory_learn(struct directory *directory, const char *stream,
                     const struct stream_record *record, bool overrides)
{
    directory_lock(directory);
    struct stream_entry *entry = find_or_add(directory, stream);
    if (!stream_record_follows(&entry->record, record) &&
        (overrides || stream_record_follows(record, &entry->record))) {
        set_record(directory, entry, record);
        note_change(directory, entry);
    }
    directory_unlock(directory);
}

void directory_note_own_epoch(struct directory *directory, const char *stream, uint64_t epoch)
{
    directory_lock(directory);
    find_or_add(directory, stream)->own_epoch = epoch;
    directory_note_stream_change(directory, stream);
    directory_unlock(directory);
}

void directory_note_settled(struct directory *directory, const char *stream, uint64_t version)
{
    directory_lock(directory);
    struct stream_entry *entry = find(directory, stream);
    if (entry != NULL && entry->settled_version != version) {
        entry->settled_version = version;
        if (version != entry->record.version &&
            entry->record.replicas[0] == directory->own.identity)
            note_change(directory, entry);
    }
    directory_unlock(directory);
}

void directory_note_copy(struct directory *directory, const char *stream, bool has_copy)
{
    directory_lock(directory);
    struct stream_entry *entry =
        has_copy ? find_or_add(directory, stream) : find(directory, stream);
    if (entry != NULL && entry->has_copy != has_copy) {
        entry->has_copy = has_copy;
        note_change(directory, entry);
    }
    directory_unlock(directory);
}

/* Entries stay for as long as the directory, so they can be listed first and visited later. */
static size_t gather(struct directory *directory, bool is_full, struct stream_entry ***out)
{
    const char *name = NULL;
    json_t *value = NULL;
    size_t count = 0;
    size_t room = is_full ? json_object_size(directory->streams) : 0;
    LIST_EACH(entry, &directory->changed, struct stream_entry, node)
        room += !is_full;
    *out = allocate(room + 1, sizeof(struct stream_entry *));
    if (is_full) {
        json_object_foreach(directory->streams, name, value)
            (*out)[count++] = entry_in(value);
        return count;
    }
    LIST_EACH(entry, &directory->changed, struct stream_entry, node) {
        list_remove(&entry->node);
        (*out)[count++] = entry;
    }
    return count;
}

void directory_each_stream(struct directory *directory, bool is_full,
                           void (*visit)(const char *stream, const struct stream_view *view,
                                         bool has_copy, void *context),
                           void *context)
{
    struct stream_entry **entries = NULL;
    struct stream_view view;
    directory_lock(directory);
    size_t count = gather(directory, is_full, &entries);
    directory_unlock(directory);
    for (size_t i = 0; i < count; i++) {
        directory_lock(directory);
        bool has_copy = entries[i]->has_copy;
        fill_view(directory, entries[i], &view);
        directory_unlock(directory);
        if (has_copy || view.record.version != 0)
            visit(entries[i]->name, &view, has_copy, context);
    }
    free(entries);
}

/*
 * An answer is newer than all that was heard before its call began, even if a restore has taken
 * revisions back. Across a new listing, nothing says which of the two is newer.
 */
static void take_answer(struct directory *directory, struct record_call *call)
{
    const struct authority_call *answer = &call->call;
    struct stream_entry *entry = answer->found != NULL ? find_or_add(directory, call->stream)
                                                       : find(directory, call->stream);
    if (call->listings != directory->listings || directory_is_astray(directory))
        error_format(&call->error, -ERROR_AWAY, "etcd's answer is out of date");
    else if (entry != NULL &&
             (entry->news_count <= call->news_count || answer->found_revision > entry->revision))
        set_stored(directory, entry, answer->found, answer->found_revision);
}

static void on_answered(struct job *job)
{
    struct record_call *call = OWNER_OF(job, struct record_call, call.job);
    struct directory *directory = call->directory;
    call->error = call->call.error;
    directory_lock(directory);
    if (call->error.code == 0)
        take_answer(directory, call);
    if (--directory->call_count == 0)
        LIST_EACH(member, &directory->members, struct member, node)
            member->new_replicas = 0;
    directory_unlock(directory);
    free(call->call.found);
    free(call->value);
    call->is_running = false;
    task_defer(call->core, call->wake);
}

static void submit(struct directory *directory, struct record_call *call, const char *stream,
                   char *value, uint64_t revision)
{
    struct authority *authority = directory->setup.authority;
    ASSERT(!call->is_running);
    call->is_running = true;
    call->directory = directory;
    call->value = value;
    text_format(call->stream, sizeof(call->stream), "%s", stream);
    directory_lock(directory);
    directory->call_count++;
    call->listings = directory->listings;
    call->news_count = directory->news_count;
    bool is_reading = value == NULL || directory_is_astray(directory);
    directory_unlock(directory);
    call->call = (struct authority_call){ is_reading ? AUTHORITY_READ : AUTHORITY_SWAP,
                                          .value = value, .revision = revision, .core = call->core,
                                          .job.done = on_answered };
    text_format(call->call.key, sizeof(call->call.key), KEYS_OF_STREAMS "%s", stream);
    authority->ops->submit(authority, &call->call);
}

void directory_read(struct directory *directory, struct record_call *call, const char *stream)
{
    submit(directory, call, stream, NULL, 0);
}

void directory_swap(struct directory *directory, struct record_call *call, const char *stream,
                    const struct stream_record *record, uint64_t revision)
{
    submit(directory, call, stream, require_memory(keys_format_record(record)), revision);
}
