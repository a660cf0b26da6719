/* This file reads the key files that a configuration names into its keyring. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "conf/conf.h"

_Static_assert(1 + 2 * KEY_FILES_MAX <= KEYS_MAX, "a broker's keys fit in one set");

int conf_set_keys(struct conf *conf, const struct key_set *set, struct error *err)
{
    struct pipeline_conf *pipeline = &conf->pipeline;
    if (pipeline->keyring != NULL)
        keyring_replace(pipeline->keyring, set);
    else if ((pipeline->keyring = malloc(sizeof(*pipeline->keyring))) != NULL)
        keyring_init(pipeline->keyring, set);
    return pipeline->keyring != NULL ? 0 : error_no_memory(err);
}

/* A program may change its folder. Links are left as they are, since one may be turned elsewhere.
 */
static int note_path(struct pipeline_conf *pipeline, struct error *err)
{
    char folder[PATH_MAX] = "";
    char path[PATH_MAX];
    struct error too_long;
    struct stat status;
    const char *file = pipeline->key_file;
    free(pipeline->key_path);
    pipeline->key_path = NULL;
    if (stat(file, &status) < 0 || !S_ISREG(status.st_mode) ||
        (file[0] != '/' && getcwd(folder, sizeof(folder)) == NULL) ||
        path_format(path, &too_long, "%s%s%s", folder, file[0] != '/' ? "/" : "", file) < 0)
        return 0;
    pipeline->key_path = strdup(path);
    return pipeline->key_path != NULL ? 0 : error_no_memory(err);
}

int conf_load_key(struct conf *conf, struct error *err)
{
    struct key_set set = { .count = 1 };
    if (conf->pipeline.key_file[0] == '\0')
        return 0;
    if (key_load(set.keys, conf->pipeline.key_file, err) < 0)
        return conf_blame(conf, "pipeline.key_file", err);
    return note_path(&conf->pipeline, err) < 0 ? error_code(err) : conf_set_keys(conf, &set, err);
}

/* One key may be in two files, as it is while it replaces another. */
static int add_key(struct key_set *set, const char *path, bool only_reads, struct error *err)
{
    struct key key;
    if (set->count == 0)
        return error_set(err, -EINVAL, "the broker has no key of its own; set pipeline.key_file");
    if (key_load(&key, path, err) < 0)
        return error_code(err);
    key.only_reads = only_reads;
    const struct key *twin = key_set_find(set, &key);
    if (twin == NULL)
        set->keys[set->count++] = key;
    else if (twin->only_reads != only_reads)
        return error_set(err, -EINVAL,
                         "%s holds the same key as %s, which can write; make another with "
                         "\"weir keygen\"",
                         path, twin->name);
    return 0;
}

static int add_keys(struct key_set *set, const struct conf *conf, const char *option,
                    bool only_reads, struct error *err)
{
    const char *list = conf_text(conf, option);
    if (list[0] == '\0')
        return 0;
    for (char path[PATH_MAX]; path_list_next(&list, path);)
        if (add_key(set, path, only_reads, err) < 0)
            return conf_blame(conf, option, err);
    return 0;
}

int conf_load_broker_keys(struct conf *conf, struct error *err)
{
    if (conf_load_key(conf, err) < 0)
        return error_code(err);
    struct key_set set = keyring_keys(conf->pipeline.keyring);
    if (add_keys(&set, conf, "broker.extra_key_files", false, err) < 0 ||
        add_keys(&set, conf, "broker.read_key_files", true, err) < 0)
        return error_code(err);
    return set.count > 0 ? conf_set_keys(conf, &set, err) : 0;
}
