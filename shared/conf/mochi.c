#include "conf/mochi.h"

#include <libgen.h>
#include <string.h>
#include <strings.h>

#include "base/diag.h"
#include "base/path.h"
#include "base/units.h"
#include "conf/options.h"
#include "conf/yaml.h"

#define TYPO_EDITS_MAX 2

struct reading {
    struct conf *conf;
    const char *path;
    char origin[PATH_MAX];
    char ignored[ERROR_TEXT_BYTES];
    bool has_refused_uring;
    bool is_template;
};

static int set(struct reading *reading, const char *key, const char *value, struct error *err)
{
    return conf_store(reading->conf, option_find(key), value, reading->origin, err);
}

static bool is_one_of(const char *word, const char *const *words)
{
    while (*words != NULL && strcasecmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

/* YAML has more words for them than Weir has. */
static const char *as_switch(const char *word)
{
    return is_one_of(word, (const char *const[]){ "true", "yes", "on", NULL })    ? "true"
           : is_one_of(word, (const char *const[]){ "false", "no", "off", NULL }) ? "false"
                                                                                  : word;
}

/* A name may go on with a utility provider or a device, as "ofi+verbs;ofi_rxm://mlx5_0" does. */
static int take_protocol(struct reading *reading, const char *value, struct error *err)
{
    static const char *const names[][2] = {
        { "verbs", "verbs" }, { "ofi+verbs", "verbs" }, { "tcp", "tcp" }, { "ofi+tcp", "tcp" },
        { "na+sm", "shm" },   { "sm", "shm" },          { "shm", "shm" },
    };
    char name[SCHEME_BYTES];
    char scheme[2 * SCHEME_BYTES];
    text_format(name, sizeof(name), "%.*s", (int)strcspn(value, ";:"), value);
    text_format(scheme, sizeof(scheme), "%s%s", strncmp(name, "ofi+", 4) == 0 ? "" : "ofi+", name);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(name, names[i][0]) == 0)
            text_format(scheme, sizeof(scheme), "%s", names[i][1]);
    if (name[0] == '\0' ||
        name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+")] !=
            '\0')
        return error_set(
            err, -EINVAL,
            "\"%.80s\" is no protocol; write one such as ofi+verbs, in straight quotes or none",
            value);
    return set(reading, "pipeline.network_protocol", scheme, err);
}

static int take_output_file(struct reading *reading, const char *value, struct error *err)
{
    char copy[PATH_MAX];
    if (path_format(copy, err, "%s", value) < 0)
        return error_code(err);
    char list[2 * PATH_MAX] = "";
    path_list_add(list, sizeof(list), dirname(copy));
    return set(reading, "broker.log_dir", list, err);
}

static int take_writes(struct reading *reading, const char *value, struct error *err)
{
    return set(reading, "broker.concurrent_writes", value, err);
}

/* Either key can say no. */
static int choose_engine(struct reading *reading, bool allows_uring, struct error *err)
{
    reading->has_refused_uring |= !allows_uring;
    return set(reading, "broker.io_engine", reading->has_refused_uring ? "threads" : "io_uring",
               err);
}

static int take_use_uring(struct reading *reading, const char *value, struct error *err)
{
    if (!is_one_of(as_switch(value), (const char *const[]){ "true", "false", NULL }))
        return error_set(err, -EINVAL, "\"%.80s\" is not a choice here; use true or false", value);
    return choose_engine(reading, strcmp(as_switch(value), "true") == 0, err);
}

static int take_num_urings(struct reading *reading, const char *value, struct error *err)
{
    uint64_t count = 0;
    return parse_count(value, &count, err) < 0 ? error_code(err)
                                               : choose_engine(reading, count > 0, err);
}

/* Every other key of the benchmark's has Weir's own name. */
static const struct translation {
    const char *key;
    int (*take)(struct reading *reading, const char *value, struct error *err); /* or NULL */
} translations[] = {
    { "pipeline.network_protocol", take_protocol },
    { "pipeline.thallium.progress_thread", NULL },
    { "pipeline.thallium.rpc_thread_count", NULL },
    { "broker.output_file", take_output_file },
    { "broker.abt_io.concurrent_writes", take_writes },
    { "broker.abt_io.use_uring", take_use_uring },
    { "broker.abt_io.num_urings", take_num_urings },
    { "broker.abt_io.liburing_flags", NULL },
};

static void ignore(struct reading *reading, const char *key)
{
    text_append(reading->ignored, sizeof(reading->ignored), "%s%s",
                reading->ignored[0] != '\0' ? ", " : "", key);
}

static bool is_group_of(const char *group, const char *key)
{
    return strncmp(key, group, strlen(group)) == 0 && key[strlen(group)] == '.';
}

/* A key that is nearly one of ours was mistyped or badly indented. Any other is the benchmark's. */
static int take_stranger(struct reading *reading, const char *key, struct error *err)
{
    const char *nearest = NULL;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(translations) + option_count; i++) {
        const char *known = i < COUNT_OF(translations) ? translations[i].key
                                                       : options[i - COUNT_OF(translations)].name;
        if (is_group_of(key, known))
            return error_set(err, -EINVAL,
                             "it is a group; indent lines of \"key: value\" under it, with a space "
                             "after the colon");
        if (is_group_of(known, key))
            return error_set(err, -EINVAL, "%s takes one value, and has no keys under it", known);
        if (key_distance(key, known) < least) {
            least = key_distance(key, known);
            nearest = known;
        }
    }
    if (key_last_word_edits(key, nearest) <= TYPO_EDITS_MAX)
        return error_set(err, -EINVAL,
                         "there is no such key; did you mean %s? Check its indentation too",
                         nearest);
    ignore(reading, key);
    return 0;
}

bool mochi_is_searched(const char *key)
{
    const char *dot = strrchr(key, '.');
    return is_one_of(dot != NULL ? dot + 1 : key,
                     (const char *const[]){ "_range", "_ordinal", "_categorical", NULL });
}

static int take(struct reading *reading, const struct yaml_entry *entry, struct error *err)
{
    const struct option_def *option = option_find(entry->key);
    if (mochi_is_searched(entry->key) && reading->is_template)
        return 0;
    if (mochi_is_searched(entry->key))
        return error_set(err, -EINVAL,
                         "this file is a search template, not a configuration; give it to "
                         "weir sweep, with --budget");
    for (size_t i = 0; i < COUNT_OF(translations); i++) {
        if (strcmp(translations[i].key, entry->key) != 0)
            continue;
        if (translations[i].take != NULL)
            return translations[i].take(reading, entry->value, err);
        ignore(reading, entry->key);
        return 0;
    }
    if (option == NULL)
        return take_stranger(reading, entry->key, err);
    return set(reading, entry->key,
               option_takes_boolean(option) ? as_switch(entry->value) : entry->value, err);
}

static int on_entry(const struct yaml_entry *entry, void *context, struct error *err)
{
    struct reading *reading = context;
    text_format(reading->origin, sizeof(reading->origin), "%s:%u", reading->path, entry->line);
    return take(reading, entry, err) < 0 ? error_prefix(err, "%s", entry->key) : 0;
}

bool mochi_is_named(const char *path)
{
    const char *suffix = strrchr(path, '.');
    return suffix != NULL && is_one_of(suffix, (const char *const[]){ ".yaml", ".yml", NULL });
}

int mochi_set(struct conf *conf, const char *key, const char *value, struct error *err)
{
    struct reading reading = { .conf = conf, .origin = "a template" };
    return take(&reading, &(struct yaml_entry){ key, value, .count = 1 }, err);
}

static int apply(struct conf *conf, const char *path, const char *text, bool is_template,
                 struct error *err)
{
    struct reading reading = { .conf = conf, .path = path, .is_template = is_template };
    if (yaml_each_entry(path, text, on_entry, &reading, err) < 0 ||
        (!conf_is_set(conf, "pipeline.total_data_bytes") &&
         conf_set(conf, "pipeline.total_data_bytes", "100GiB", path, err) < 0))
        return error_code(err);
    diag_info("%s: Weir syncs its log, where the Mochi benchmark only writes to the page cache%s%s",
              path, reading.ignored[0] != '\0' ? "; these keys have no meaning here: " : "",
              reading.ignored);
    return 0;
}

int mochi_apply(struct conf *conf, const char *path, const char *text, struct error *err)
{
    return apply(conf, path, text, false, err);
}

int mochi_apply_constants(struct conf *conf, const char *path, const char *text, struct error *err)
{
    return apply(conf, path, text, true, err);
}
