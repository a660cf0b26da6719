#include "brokerd/store/pattern_store.h"

#include "brokerd/store/catalog.h"
#include "brokerd/store/kinds.h"
#include "daemon/allocate.h"
#include "store/folder.h"

#define FOLDER_NAME ".patterns"

struct loading {
    struct patterns *patterns;
    struct error *err;
};

static void load_one(const char *name, void *context)
{
    const struct loading *loading = context;
    struct pattern pattern;
    if (pattern_parse(&pattern, name))
        patterns_add(loading->patterns, &pattern, loading->err);
}

int pattern_store_load(const struct broker_setup *setup, struct error *err)
{
    struct loading loading = { setup->patterns, err };
    char path[PATH_MAX];
    err->code = 0;
    for (const struct broker_disk *at = setup->disks; at < setup->disks + LOG_DIRS_MAX; at++) {
        if (at->disk == NULL)
            continue;
        text_format(path, sizeof(path), "%s/" FOLDER_NAME, at->path);
        int status = at->disk->ops->list(at->disk, path, load_one, &loading);
        if (status < 0 && status != -ENOENT)
            return error_system(err, status, "cannot list %s", path);
    }
    return err->code;
}

static int make_file(const struct broker_disk *at, const char *folder, const char *path)
{
    struct disk *disk = at->disk;
    int status = disk->ops->make_folder(disk, folder);
    if (status < 0 && status != -EEXIST)
        return status;
    int file = disk->ops->open(disk, path, DISK_CREATE);
    if (file >= 0)
        disk->ops->close(disk, file);
    else if (file != -EEXIST)
        return file;
    status = disk->ops->sync_folder(disk, folder);
    return status < 0 ? status : disk->ops->sync_folder(disk, at->path);
}

static int remove_file(struct disk *disk, const char *folder, const char *path)
{
    int status = disk->ops->unlink(disk, path);
    if (status == 0 || status == -ENOENT)
        status = disk->ops->sync_folder(disk, folder);
    return status == -ENOENT ? 0 : status;
}

static int save_in(const struct broker_disk *at, const struct pattern *pattern, bool is_kept,
                   struct error *err)
{
    char folder[PATH_MAX];
    char path[PATH_MAX];
    if (path_format(folder, err, "%s/" FOLDER_NAME, at->path) < 0 ||
        path_format(path, err, "%s/%s+%s", folder, pattern->receiver, pattern->text) < 0)
        return error_code(err);
    int status = is_kept ? make_file(at, folder, path) : remove_file(at->disk, folder, path);
    if (status == 0)
        return 0;
    return error_system(err, status, "cannot %s %s", is_kept ? "create" : "remove", path);
}

/* A folder that is known to hang is passed over, since it would hold up those that work. */
static int check_answers(const struct broker_setup *setup, unsigned folder, struct error *err)
{
    if (setup->catalog == NULL || atomic_load(&setup->catalog->loads[folder].overdue_count) == 0)
        return 0;
    return error_set(err, -ETIMEDOUT, "the log folder %s does not answer; check its disk",
                     setup->disks[folder].path);
}

int pattern_store_save(const struct broker_setup *setup, const struct pattern *pattern,
                       struct error *err)
{
    err->code = 0;
    pthread_mutex_lock(&setup->patterns->files_lock);
    bool is_kept = patterns_include(setup->patterns, pattern);
    for (unsigned i = 0; i < LOG_DIRS_MAX; i++)
        if (setup->disks[i].disk != NULL && check_answers(setup, i, err) == 0)
            save_in(&setup->disks[i], pattern, is_kept, err);
    pthread_mutex_unlock(&setup->patterns->files_lock);
    return err->code;
}

struct listing {
    const char *pattern;
    json_t *names;
};

static void note_name(const char *name, void *context)
{
    const struct listing *listing = context;
    struct error ignored;
    if (name_check(name, &ignored) == 0 && pattern_matches(listing->pattern, name) &&
        json_array_append_new(listing->names, json_string(name)) < 0)
        require_memory(NULL);
}

static int read_superblock(const struct broker_setup *setup, const char *name,
                           struct superblock *superblock)
{
    struct folder folder;
    struct error err;
    uint32_t holders = setup->catalog != NULL ? catalog_find(setup->catalog, name) : 1;
    if (holders == 0)
        return -ENOENT;
    unsigned index = (unsigned)__builtin_ctz(holders);
    const struct broker_disk *at = &setup->disks[index];
    if (at->disk == NULL || check_answers(setup, index, &err) < 0 ||
        folder_init(&folder, at->disk, at->path, name, &err) < 0)
        return -EIO;
    return folder_read_superblock(&folder, superblock, &err);
}

/* One that cannot be read is still named, so that its receiver learns why and says so. */
static void tell_of(const struct broker_setup *setup, struct watch *watch, const char *name)
{
    struct superblock superblock;
    struct stream_news stream = { .news.state = NEWS_ENDED };
    int status = read_superblock(setup, name, &superblock);
    if (status == -ENOENT)
        return;
    if (status >= 0)
        stream = (struct stream_news){
            { .id = superblock.id,
              .end = superblock.durable.position,
              .state = news_state_of(superblock.has_ended,
                                     superblock.extension.abort.by != ABORTED_BY_NOBODY) },
            superblock.cursors,
            superblock.cursor_count,
        };
    text_format(stream.news.name, sizeof(stream.news.name), "%s", name);
    watchers_tell_stored(setup->watchers, watch, &stream);
}

int pattern_store_list(const struct broker_context *broker, struct watch *watch, struct error *err)
{
    struct listing listing = { watch->pattern.text, require_memory(json_array()) };
    int status = store_kind_for(broker->conf)->list_streams(broker, note_name, &listing);
    JSON_EACH(name, listing.names)
        tell_of(&broker->setup, watch, json_string_value(name));
    json_decref(listing.names);
    if (status == 0)
        return 0;
    return error_set(err, -ERROR_AWAY, "cannot list %s: %s", broker->conf->broker.log_dir,
                     strerror(-status));
}
