#include "brokerd/store/log_folders.h"

#include "base/clock.h"
#include "conf/cluster.h"
#include "store/modes.h"

/* The folders that could be read. */
struct survey {
    struct log_folder *folders[LOG_DIRS_MAX];
    struct roster rosters[LOG_DIRS_MAX];
    unsigned count;
    struct error absence; /* why a stream that none of them has need not be new */
};

static bool is_usable(const struct log_folder *folder)
{
    return folder->failure.code == 0;
}

static int open_all(struct log_folders *folders, const struct conf *conf, bool is_real,
                    struct error *err)
{
    const char *list = conf->broker.log_dir;
    unsigned count = path_list_count(list);
    if (count > 1 && path_is_folder(list))
        return error_set(err, -EINVAL,
                         "%.200s is a list, but also the name of a folder; for that folder, write "
                         "each comma as \"\\,\"",
                         list);
    for (; folders->count < count; folders->count++) {
        struct log_folder *folder = &folders->items[folders->count];
        path_list_next(&list, folder->path);
        folder->is_alone = count == 1;
        folder->is_real = is_real;
        if (log_folder_open(folder, err) < 0)
            return error_code(err);
    }
    uint64_t deadline_ns = clock_unix_ns() + conf->pipeline.peer_timeout_ns;
    for (unsigned i = 0; i < count; i++)
        log_folder_await(&folders->items[i], deadline_ns);
    return 0;
}

static int check_apart(const struct log_folder *one, const struct log_folder *other,
                       struct error *err)
{
    if (one->device == other->device && one->inode == other->inode)
        return error_set(err, -EINVAL, "%s and %s are the same folder; list it once", one->path,
                         other->path);
    if (path_is_under(one->real_path, other->real_path) ||
        path_is_under(other->real_path, one->real_path))
        return error_set(err, -EINVAL, "one of %s and %s lies in the other; keep them apart",
                         one->path, other->path);
    return 0;
}

/* A folder with no identity that cannot be written may be the mount point of one with streams. */
static int take_survey(struct survey *survey, struct log_folders *folders, const char *lost,
                       struct error *err)
{
    for (unsigned i = 0; i < folders->count; i++) {
        struct log_folder *folder = &folders->items[i];
        bool is_read = atomic_load(&folder->is_read);
        if (!is_usable(folder) && (!is_read || roster_identity(&folder->roster) == NULL))
            survey->absence = folder->failure;
        if (!is_read)
            continue;
        for (unsigned j = 0; j < survey->count; j++)
            if (check_apart(survey->folders[j], folder, err) < 0)
                return error_code(err);
        folder->roster.is_writable = is_usable(folder);
        survey->folders[survey->count] = folder;
        survey->rosters[survey->count++] = folder->roster;
    }
    rosters_find_missing(survey->rosters, survey->count, lost, &survey->absence);
    return rosters_check(survey->rosters, survey->count, lost, err);
}

/* With a folder missing, an empty one that has no identity is no reason to start. */
static int check_worth_starting(const struct log_folders *folders, const struct survey *survey,
                                bool is_real, struct error *err)
{
    const struct error *trouble = survey->absence.code != 0 ? &survey->absence : NULL;
    bool can_serve = false;
    for (unsigned i = 0; i < folders->count; i++) {
        const struct log_folder *folder = &folders->items[i];
        if (folder->failure.code == -EBUSY) {
            *err = folder->failure;
            return error_code(err);
        }
        if (!is_usable(folder))
            trouble = trouble != NULL ? trouble : &folder->failure;
        else
            can_serve |=
                roster_identity(&folder->roster) != NULL || json_object_size(folder->streams) > 0;
    }
    if (trouble == NULL || (is_real && can_serve))
        return 0;
    *err = *trouble;
    return error_code(err);
}

/* Alone, it would serve and take what the rest of its cluster has never agreed on. */
static int find_mark(struct log_folders *folders, const struct survey *survey,
                     const struct conf *conf, struct error *err)
{
    for (const struct roster *at = survey->rosters; at < survey->rosters + survey->count; at++) {
        if (at->mark.cluster_id == 0)
            continue;
        if (!conf_has_etcd(conf))
            return error_set(err, -ERROR_CONFLICT,
                             "%s has joined a cluster, and cannot be used without it; set "
                             "cluster.etcd, or give this broker another folder",
                             at->folder);
        folders->mark = at->mark;
    }
    return 0;
}

/*
 * A broker that runs keeps its streams, even those that it cannot read, and one that is down does
 * not. And a folder that is away may be the one with the mark.
 */
static int check_whole(const struct log_folders *folders, const struct survey *survey,
                       const struct conf *conf, struct error *err)
{
    const struct error *trouble = survey->absence.code != 0 ? &survey->absence : NULL;
    for (unsigned i = 0; i < folders->count && trouble == NULL; i++)
        if (!is_usable(&folders->items[i]))
            trouble = &folders->items[i].failure;
    if (trouble == NULL || !conf_has_etcd(conf) ||
        (conf->cluster.replicas == 1 && folders->mark.cluster_id != 0))
        return 0;
    return error_set(err, trouble->code, "%s. A cluster's broker needs all of its folders",
                     trouble->text);
}

int log_folders_join(const struct log_folders *folders, struct cluster_mark mark, struct error *err)
{
    for (unsigned i = 0; i < folders->count; i++)
        if (is_usable(&folders->items[i]) && roster_mark(&folders->items[i].roster, mark, err) < 0)
            return error_code(err);
    return 0;
}

/* Only a file's owner can change its mode. A log that others can read is still served. */
static void make_private(const struct log_folder *folder)
{
    struct error why_not;
    if (log_make_private(folder->disk, folder->path, &why_not) < 0)
        diag_warning("%s; make the broker's user the owner of the log", why_not.text);
}

static int take_all(struct log_folders *folders, struct survey *survey, const char *lost,
                    struct error *err)
{
    bool is_whole = survey->absence.code == 0;
    int status = is_whole ? rosters_update(survey->rosters, survey->count, lost, err) : 0;
    for (unsigned i = 0; i < survey->count; i++)
        survey->folders[i]->roster = survey->rosters[i];
    if (status < 0 ||
        (!is_whole && folders->count == 1 && log_folder_list(folders->items, err) < 0) ||
        (is_whole && folders->mark.cluster_id != 0 &&
         log_folders_join(folders, folders->mark, err) < 0))
        return error_code(err);
    for (unsigned i = 0; i < folders->count; i++)
        if (is_usable(&folders->items[i]))
            make_private(&folders->items[i]);
        else
            diag_error("%s. Its streams wait until the broker is restarted with it",
                       folders->items[i].failure.text);
    if (!is_whole)
        diag_error("%s. Until then, only the streams in the other folders are served, and no new "
                   "one is made",
                   survey->absence.text);
    folders->has_catalog = folders->count > 1 || !is_whole;
    catalog_init(&folders->catalog, folders->items, folders->count, &survey->absence);
    for (unsigned i = 0; i < survey->count; i++)
        catalog_add_streams(&folders->catalog, survey->folders[i]);
    return 0;
}

int log_folders_open(struct log_folders *folders, const struct conf *conf, bool is_real,
                     struct error *err)
{
    const char *lost = conf->broker.lost_log_dirs;
    struct survey survey = { 0 };
    struct error why_not;
    if (!conf_persists(&conf->broker))
        return 0;
    folders->engine = conf->broker.io_engine;
    if (files_choose_engine(&folders->engine, &why_not) < 0) {
        *err = why_not;
        return conf_blame(conf, "broker.io_engine", err);
    }
    if (open_all(folders, conf, is_real, err) < 0 || take_survey(&survey, folders, lost, err) < 0 ||
        check_worth_starting(folders, &survey, is_real, err) < 0 ||
        find_mark(folders, &survey, conf, err) < 0 ||
        check_whole(folders, &survey, conf, err) < 0 ||
        (is_real && take_all(folders, &survey, lost, err) < 0))
        return conf_blame(conf, "broker.log_dir", err);
    if (why_not.code != 0)
        diag_warning("%s. Using threads, which is just as durable", why_not.text);
    for (unsigned i = 0; i < folders->count; i++)
        if (is_usable(&folders->items[i]) && !folders->items[i].direct_io.works)
            diag_warning("%s does not take O_DIRECT. Writing through the page cache, which is just "
                         "as durable",
                         folders->items[i].path);
    return 0;
}

int log_folders_attach(struct log_folders *folders, struct broker_setup *setup, struct error *err)
{
    setup->catalog = folders->has_catalog ? &folders->catalog : NULL;
    for (unsigned i = 0; i < folders->count; i++) {
        const struct log_folder *folder = &folders->items[i];
        struct broker_disk *disk = &setup->disks[i];
        if (!is_usable(folder))
            continue;
        *disk = (struct broker_disk){ .path = folder->path, .lock_file = folder->lock_file };
        if (files_create(&disk->disk, setup->host->core, folders->engine, folder->direct_io.works,
                         err) < 0 ||
            (folders->count > 1 && files_isolate(disk->disk, err) < 0)) {
            log_folders_detach(setup);
            return error_code(err);
        }
    }
    return 0;
}

void log_folders_detach(const struct broker_setup *setup)
{
    for (unsigned i = 0; i < LOG_DIRS_MAX; i++)
        if (setup->disks[i].disk != NULL)
            files_destroy(setup->disks[i].disk);
}

void log_folders_announce(const struct log_folders *folders, const struct role_host *host)
{
    const struct broker_conf *conf = &host->conf->broker;
    const char *strategy = forward_strategy_names[conf->forward_strategy];
    bool is_direct = true;
    if (!conf_persists(conf)) {
        diag_info("forwarding by %s, and keeping no log", strategy);
        return;
    }
    for (unsigned i = 0; i < folders->count; i++)
        is_direct &= !is_usable(&folders->items[i]) || folders->items[i].direct_io.works;
    stats_set_fact(host->stats, FACT_io_engine, io_engine_names[folders->engine]);
    stats_set_fact(host->stats, FACT_direct_io, is_direct ? "true" : "false");
    diag_info("forwarding by %s, with %s; writing the log in %s by %s%s", strategy,
              conf->forward_strategy == FORWARD_PASSTHROUGH ? "acks that wait for the receivers"
                                                            : ack_timing_names[conf->ack_timing],
              conf->log_dir, io_engine_names[folders->engine], is_direct ? " and O_DIRECT" : "");
}
