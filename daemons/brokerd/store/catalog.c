#include "brokerd/store/catalog.h"

#include "daemon/allocate.h"

_Static_assert(LOG_DIRS_MAX <= 32, "each folder has a bit");

void catalog_init(struct catalog *catalog, const struct log_folder *folders, unsigned count,
                  const struct error *absence)
{
    *catalog = (struct catalog){ .folders = folders,
                                 .count = count,
                                 .absence = *absence,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .streams = require_memory(json_object()) };
}

void catalog_add_streams(struct catalog *catalog, struct log_folder *folder)
{
    json_t *names = folder->streams;
    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at))
        catalog_note(catalog, json_object_iter_key(at), (unsigned)(folder - catalog->folders),
                     true);
    json_decref(names);
    folder->streams = NULL;
}

static uint32_t holders_of(const struct catalog *catalog, const char *stream)
{
    return (uint32_t)json_integer_value(json_object_get(catalog->streams, stream));
}

uint32_t catalog_find(struct catalog *catalog, const char *stream)
{
    pthread_mutex_lock(&catalog->lock);
    uint32_t holders = holders_of(catalog, stream);
    pthread_mutex_unlock(&catalog->lock);
    return holders;
}

void catalog_note(struct catalog *catalog, const char *stream, unsigned folder, bool holds)
{
    uint32_t bit = 1U << folder;
    pthread_mutex_lock(&catalog->lock);
    uint32_t holders = holders_of(catalog, stream);
    catalog->loads[folder].stream_count += holds;
    catalog->loads[folder].stream_count -= (holders & bit) != 0;
    holders = holds ? holders | bit : holders & ~bit;
    if (holders == 0)
        json_object_del(catalog->streams, stream);
    else if (json_object_set_new(catalog->streams, stream, json_integer(holders)) < 0)
        require_memory(NULL);
    pthread_mutex_unlock(&catalog->lock);
}

void catalog_each(struct catalog *catalog, disk_visit_fn *visit, void *context)
{
    pthread_mutex_lock(&catalog->lock);
    json_t *names = require_memory(json_deep_copy(catalog->streams));
    pthread_mutex_unlock(&catalog->lock);
    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at))
        visit(json_object_iter_key(at), context);
    json_decref(names);
}

static bool is_better(const struct catalog *catalog, const struct folder_room *rooms,
                      uint64_t needed_bytes, unsigned one, unsigned other)
{
    const struct folder_load *ours = &catalog->loads[one];
    const struct folder_load *theirs = &catalog->loads[other];
    if (ours->has_faulted != theirs->has_faulted)
        return theirs->has_faulted;
    if (min_u64(rooms[one].free_bytes, rooms[other].free_bytes) < needed_bytes)
        return rooms[one].free_bytes > rooms[other].free_bytes;
    if (ours->sender_count != theirs->sender_count)
        return ours->sender_count < theirs->sender_count;
    return ours->stream_count < theirs->stream_count;
}

int catalog_choose(struct catalog *catalog, const struct folder_room *rooms, uint64_t needed_bytes)
{
    int best = -1;
    pthread_mutex_lock(&catalog->lock);
    for (unsigned i = 0; i < catalog->count; i++)
        if (rooms[i].is_writable &&
            (best < 0 || is_better(catalog, rooms, needed_bytes, i, (unsigned)best)))
            best = (int)i;
    if (best >= 0)
        catalog->loads[best].sender_count++;
    pthread_mutex_unlock(&catalog->lock);
    return best;
}

void catalog_count_sender(struct catalog *catalog, unsigned folder, bool has_come)
{
    pthread_mutex_lock(&catalog->lock);
    catalog->loads[folder].sender_count += has_come;
    catalog->loads[folder].sender_count -= !has_come;
    pthread_mutex_unlock(&catalog->lock);
}

void catalog_note_fault(struct catalog *catalog, unsigned folder)
{
    pthread_mutex_lock(&catalog->lock);
    catalog->loads[folder].has_faulted = true;
    pthread_mutex_unlock(&catalog->lock);
}
