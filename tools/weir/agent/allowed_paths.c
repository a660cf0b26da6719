#include "weir/agent/allowed_paths.h"

#include <stdlib.h>
#include <string.h>

#include "conf/options.h"
#include "conf/zeromq.h"

int allowed_paths_add(struct allowed_paths *allowed, const char *folder, struct error *err)
{
    if (allowed->count == ALLOWED_PATHS_MAX)
        return error_set(err, -E2BIG, "give at most %d folders", ALLOWED_PATHS_MAX);
    char *real = path_is_folder(folder) ? realpath(folder, NULL) : NULL;
    if (real == NULL)
        return error_set(err, -ENOTDIR, "%s is no folder; make it first", folder);
    allowed->folders[allowed->count++] = real;
    return 0;
}

void allowed_paths_destroy(struct allowed_paths *allowed)
{
    while (allowed->count > 0)
        free(allowed->folders[--allowed->count]);
}

int allowed_paths_check(const struct allowed_paths *allowed, const char *path, struct error *err)
{
    char real[PATH_MAX];
    char names[ERROR_TEXT_BYTES / 2] = "";
    if (allowed->count == 0)
        return 0;
    bool is_known = strcmp(path, "-") != 0 && !zeromq_is_named(path) && path_resolve(real, path);
    for (size_t i = 0; i < allowed->count; i++) {
        if (is_known && path_is_under(real, allowed->folders[i]))
            return 0;
        text_append(names, sizeof(names), "%s%s", i > 0 ? ", " : "", allowed->folders[i]);
    }
    return error_set(
        err, -EPERM,
        "%.300s is outside the agent's folders; use a path under %s, or give the agent "
        "another --allow",
        path, names);
}

static int check_value(const struct allowed_paths *allowed, const struct option_def *option,
                       const char *value, struct error *err)
{
    if (!option->holds_paths)
        return allowed_paths_check(allowed, value, err);
    for (char path[PATH_MAX]; path_list_next(&value, path);)
        if (allowed_paths_check(allowed, path, err) < 0)
            return error_code(err);
    return 0;
}

int allowed_paths_check_role(const struct allowed_paths *allowed, const struct conf *conf,
                             enum role role, struct error *err)
{
    static const struct {
        enum role role; /* ROLE_COUNT for all */
        const char *key;
        const char *no_path;
    } keys[] = {
        { ROLE_COUNT, "pipeline.key_file", "" },
        { ROLE_SENDER, "sender.input", "generate" },
        { ROLE_SENDER, "sender.manifest", "" },
        { ROLE_SENDER, "sender.exclude_file", "" },
        { ROLE_BROKER, "broker.log_dir", "" },
        { ROLE_BROKER, "broker.extra_key_files", "" },
        { ROLE_BROKER, "broker.read_key_files", "" },
        { ROLE_BROKER, "cluster.etcd_ca_file", "" },
        { ROLE_BROKER, "cluster.etcd_cert_file", "" },
        { ROLE_BROKER, "cluster.etcd_key_file", "" },
        { ROLE_RECEIVER, "receiver.output", "discard" },
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *path = option_text(option_find(keys[i].key), conf);
        if ((keys[i].role == role || keys[i].role == ROLE_COUNT) &&
            strcmp(path, keys[i].no_path) != 0 &&
            check_value(allowed, option_find(keys[i].key), path, err) < 0)
            return conf_blame(conf, keys[i].key, err);
    }
    if (allowed->count == 0 || role != ROLE_SENDER || conf->sender.manifest[0] == '\0' ||
        strcmp(conf->sender.input, "generate") != 0)
        return 0;
    error_format(err, -EPERM,
                 "it could name files outside the agent's folders; set sender.input to the folder "
                 "that holds them");
    return conf_blame(conf, "sender.manifest", err);
}
