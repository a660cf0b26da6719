#include "weir/agent/fence.h"

#include <stdlib.h>
#include <string.h>

#include "conf/options.h"

int fence_add(struct fence *fence, const char *folder, struct error *err)
{
    if (fence->count == FENCE_FOLDERS_MAX)
        return error_set(err, -E2BIG, "give at most %d folders", FENCE_FOLDERS_MAX);
    char *real = path_is_folder(folder) ? realpath(folder, NULL) : NULL;
    if (real == NULL)
        return error_set(err, -ENOTDIR, "%s is no folder; make it first", folder);
    fence->folders[fence->count++] = real;
    return 0;
}

void fence_destroy(struct fence *fence)
{
    while (fence->count > 0)
        free(fence->folders[--fence->count]);
}

int fence_check(const struct fence *fence, const char *path, struct error *err)
{
    char real[PATH_MAX];
    char allowed[ERROR_TEXT_BYTES / 2] = "";
    if (fence->count == 0)
        return 0;
    bool is_known = strcmp(path, "-") != 0 && path_resolve(real, path);
    for (size_t i = 0; i < fence->count; i++) {
        if (is_known && path_is_under(real, fence->folders[i]))
            return 0;
        text_append(allowed, sizeof(allowed), "%s%s", i > 0 ? ", " : "", fence->folders[i]);
    }
    return error_set(
        err, -EPERM,
        "%.300s is outside the agent's folders; use a path under %s, or give the agent "
        "another --allow",
        path, allowed);
}

int fence_check_role(const struct fence *fence, const struct conf *conf, enum role role,
                     struct error *err)
{
    static const struct {
        enum role role; /* ROLE_COUNT for all */
        const char *key;
        const char *no_path;
    } keys[] = {
        { ROLE_COUNT, "pipeline.key_file", "" },
        { ROLE_SENDER, "sender.input", "generate" },
        { ROLE_SENDER, "sender.manifest", "" },
        { ROLE_BROKER, "broker.log_dir", "" },
        { ROLE_RECEIVER, "receiver.output", "discard" },
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *path = option_text(option_find(keys[i].key), conf);
        if ((keys[i].role == role || keys[i].role == ROLE_COUNT) &&
            strcmp(path, keys[i].no_path) != 0 && fence_check(fence, path, err) < 0)
            return conf_blame(conf, keys[i].key, err);
    }
    if (fence->count == 0 || role != ROLE_SENDER || conf->sender.manifest[0] == '\0' ||
        strcmp(conf->sender.input, "generate") != 0)
        return 0;
    error_format(err, -EPERM,
                 "it could name files outside the agent's folders; set sender.input to the folder "
                 "that holds them");
    return conf_blame(conf, "sender.manifest", err);
}
