#include "rdma-stat/sampler.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "host/runtime.h"

int sampler_open(struct sampler *sampler, struct error *err)
{
    *sampler = (struct sampler){ 0 };
    list_init(&sampler->targets);
    if (!runtime_dir_is_chosen())
        strcpy(sampler->folders[sampler->folder_count++], SYSTEM_RUNTIME_DIR);
    char *own = sampler->folders[sampler->folder_count++];
    if (runtime_dir_name(own, err) < 0)
        return error_code(err);
    if (runtime_dir_check(own, err) == -EPERM) {
        diag_warning("%s", err->text);
        sampler->folder_count--;
    }
    sampler->warned = json_object();
    return 0;
}

void sampler_close(struct sampler *sampler)
{
    LIST_EACH(target, &sampler->targets, struct target, node)
        target_close(target);
    json_decref(sampler->warned);
}

static void warn_once(struct sampler *sampler, const char *path, const struct error *err)
{
    if (json_object_get(sampler->warned, path) != NULL)
        return;
    json_object_set_new_nocheck(sampler->warned, path, json_true());
    diag_warning("%s%s", err->text,
                 err->code == -EACCES ? "; to see the system's daemons, join the group weir" : "");
}

static struct target *find_target(const struct sampler *sampler, const struct stat *file)
{
    LIST_EACH(target, &sampler->targets, struct target, node)
        if (target->identity.st_dev == file->st_dev && target->identity.st_ino == file->st_ino)
            return target;
    return NULL;
}

static void note_file(const char *path, void *context)
{
    struct sampler *sampler = context;
    struct stat file;
    struct error err;
    if (stat(path, &file) < 0)
        return;
    struct target *target = find_target(sampler, &file);
    if (target != NULL) {
        list_remove(&target->node);
    } else if (target_open(&target, path, &err) < 0) {
        if (err.code != -EAGAIN && err.code != -ENOENT)
            warn_once(sampler, path, &err);
        return;
    }
    target->is_listed = true;
    list_append(&sampler->targets, &target->node);
}

static void look_in(struct sampler *sampler, const char *folder)
{
    struct error err;
    if (access(folder, R_OK | X_OK) == 0) {
        stats_each_file(folder, note_file, sampler);
    } else if (errno != ENOENT) {
        error_format_system(&err, -errno, "cannot look in %s", folder);
        warn_once(sampler, folder, &err);
    }
}

json_t *sampler_sample(struct sampler *sampler)
{
    LIST_EACH(target, &sampler->targets, struct target, node)
        target->is_listed = false;
    for (unsigned i = 0; i < sampler->folder_count; i++)
        look_in(sampler, sampler->folders[i]);
    uint64_t now_ns = clock_now_ns();
    sampler->seconds = sampler->sampled_ns != 0 ? clock_seconds(now_ns - sampler->sampled_ns) : 0;
    sampler->sampled_ns = now_ns;

    json_t *daemons = json_array();
    json_t *nics = json_object();
    LIST_EACH(target, &sampler->targets, struct target, node) {
        if (target->is_listed) {
            target_sample(target, sampler->seconds, nics);
        } else {
            list_remove(&target->node);
            target_close(target);
        }
    }
    json_decref(nics);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        LIST_EACH(target, &sampler->targets, struct target, node)
            if (target->view.file->role == role)
                json_array_append(daemons, target->entry);
    return daemons;
}
