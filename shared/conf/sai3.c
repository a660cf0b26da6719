/*
 * sai3-bench finds objects by their paths, and a mix by the sets that it has filled itself. So each
 * entry that makes objects becomes a set, and each other entry takes the sets that its path
 * matches.
 */
#include "conf/sai3.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/diag.h"
#include "conf/options.h"
#include "conf/workload.h"
#include "conf/yaml.h"

#define WORKLOAD "workload."
#define ENSURE "prepare.ensure_objects."
#define PREPARED_NAME "prepared-00000000.dat" /* as sai3-bench calls its first */
#define TEXT_BYTES 1024
#define LIST_BYTES 8192
#define TYPO_EDITS_MAX 1

enum field {
    FIELD_OPERATION,
    FIELD_PATH,
    FIELD_AMOUNT,
    FIELD_FIXED,
    FIELD_TYPE,
    FIELD_MIN,
    FIELD_MAX,
    FIELD_MEAN,
    FIELD_DEVIATION,
    FIELD_COUNT,
};

/* An item of `workload` or of `ensure_objects`. */
struct entry {
    char fields[FIELD_COUNT][TEXT_BYTES];
    unsigned line;
};

struct entries {
    struct entry items[MIX_ITEMS_MAX];
    size_t count;
};

struct reading {
    struct conf *conf;
    const char *path;
    char target[TEXT_BYTES];
    struct entries prepared;
    struct entries weighted;
    bool needs_stand_ins; /* for objects that the file takes to exist */
    char ignored[ERROR_TEXT_BYTES];
};

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static int set(struct reading *reading, const char *key, const char *value, unsigned line,
               struct error *err)
{
    char origin[TEXT_BYTES];
    text_format(origin, sizeof(origin), "%s:%u", reading->path, line);
    return conf_store(reading->conf, option_find(key), value, origin, err);
}

/* Of a group that has no meaning at all, only its first word is listed. */
static int ignore(struct reading *reading, const char *key)
{
    char item[TEXT_BYTES];
    text_format(item, sizeof(item), " %.*s,", (int)strcspn(key, "."), key);
    if (strstr(reading->ignored, item) == NULL)
        text_append(reading->ignored, sizeof(reading->ignored), "%s", item);
    return 0;
}

static int refuse_typo(const char *key, const char *known, struct error *err)
{
    return key_last_word_edits(key, known) > TYPO_EDITS_MAX
               ? 0
               : error_set(err, -EINVAL,
                           "there is no such key; did you mean %s? Check its indentation too",
                           known);
}

/* A size may be a number or a group, under any of three keys. Gives what follows that key. */
static const char *size_key(const char *key)
{
    static const char *const names[] = { "object_size", "size_distribution", "size_spec" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *rest = after(key, names[i]);
        if (rest != NULL && (rest[0] == '\0' || rest[0] == '.'))
            return rest[0] == '\0' ? "fixed" : rest + 1;
    }
    return NULL;
}

static int store(struct entry *entry, enum field field, const char *value, struct error *err)
{
    if (strlen(value) >= TEXT_BYTES || (field != FIELD_PATH && strpbrk(value, ",:") != NULL))
        return error_set(err, -EINVAL, "\"%.80s\" is not one short value; write one word or number",
                         value);
    if (entry->fields[field][0] != '\0')
        return error_set(err, -EINVAL, "this entry has already said that; give it once");
    text_format(entry->fields[field], TEXT_BYTES, "%s", value);
    return 0;
}

static int take_size(struct entry *entry, const char *key, const char *value, struct error *err)
{
    static const char *const names[FIELD_COUNT] = {
        [FIELD_FIXED] = "fixed", [FIELD_TYPE] = "type", [FIELD_MIN] = "min",
        [FIELD_MAX] = "max",     [FIELD_MEAN] = "mean", [FIELD_DEVIATION] = "std_dev"
    };
    const char *dot = strchr(key, '.');
    if (dot != NULL)
        text_format(entry->fields[FIELD_TYPE], TEXT_BYTES, "%.*s", (int)(dot - key), key);
    for (enum field field = FIELD_FIXED; field < FIELD_COUNT; field++)
        if (strcmp(dot != NULL ? dot + 1 : key, names[field]) == 0)
            return store(entry, field, value, err);
    return error_set(err, -EINVAL, "a size has no such key; use type, min, max, mean or std_dev");
}

static int take_field(struct reading *reading, struct entry *entry, const char *key,
                      const char *value, struct error *err)
{
    static const struct {
        const char *key;
        enum field field;
    } keys[] = {
        { "op", FIELD_OPERATION },
        { "path", FIELD_PATH },
        { "base_uri", FIELD_PATH },
        { "weight", FIELD_AMOUNT },
        { "count", FIELD_AMOUNT },
        { "min_size", FIELD_MIN },
        { "max_size", FIELD_MAX },
        { "object_size", FIELD_FIXED },
        { "size_distribution", FIELD_FIXED },
        { "size_spec", FIELD_FIXED },
    };
    char group[TEXT_BYTES];
    if (size_key(key) != NULL)
        return take_size(entry, size_key(key), value, err);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strcmp(key, keys[i].key) == 0)
            return store(entry, keys[i].field, value, err);
    text_format(group, sizeof(group), "%.*s", (int)strcspn(key, "."), key);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (refuse_typo(group, keys[i].key, err) < 0)
            return error_code(err);
    return ignore(reading, strcmp(key, "concurrency") == 0 ? "an operation's concurrency" : key);
}

/* `key` is the item's number, and its own key behind a dot. */
static int take_item(struct reading *reading, struct entries *entries, const char *key,
                     const struct yaml_entry *yaml, struct error *err)
{
    char *end = NULL;
    size_t index = strtoul(key, &end, 10);
    if (!isdigit((unsigned char)key[0]) || *end != '.')
        return error_set(err, -EINVAL,
                         "a list belongs here; start each of its entries with \"- \"");
    if (index >= MIX_ITEMS_MAX - (entries == &reading->prepared))
        return error_set(err, -E2BIG, "the list is too long; give fewer than %d entries",
                         MIX_ITEMS_MAX);
    struct entry *entry = &entries->items[index];
    entries->count = max_u64(entries->count, index + 1);
    entry->line = entry->line != 0 ? entry->line : yaml->line;
    return take_field(reading, entry, end + 1, yaml->value, err);
}

/* A time there may have several parts and longer units, as in "1h 30m" or "2 minutes". */
static int take_duration(struct reading *reading, const struct yaml_entry *yaml, struct error *err)
{
    static const char *const units[][2] = {
        { " m mins minute minutes ", "min" },
        { " sec secs second seconds ", "s" },
        { " hr hrs hour hours ", "h" },
        { " day days ", "d" },
    };
    uint64_t total_ns = 0;
    for (const char *at = yaml->value; *at != '\0'; at += strspn(at, " ")) {
        char unit[32];
        char part[96];
        uint64_t ns = 0;
        int digits = (int)strspn(at, "0123456789.");
        const char *word = at + digits + strspn(at + digits, " ");
        int letters = (int)strcspn(word, "0123456789. ");
        text_format(unit, sizeof(unit), " %.*s ", letters, word);
        text_format(part, sizeof(part), "%.*s%.*s", digits, at, letters, word);
        for (size_t i = 0; i < COUNT_OF(units); i++)
            if (strstr(units[i][0], unit) != NULL)
                text_format(part, sizeof(part), "%.*s%s", digits, at, units[i][1]);
        if (parse_duration(part, &ns, err) < 0)
            return error_code(err);
        total_ns = min_u64(total_ns + min_u64(ns, INT64_MAX), INT64_MAX);
        at = word + letters;
    }
    return set(reading, "workload.duration", format_exact_duration(total_ns).text, yaml->line, err);
}

static int take(struct reading *reading, const struct yaml_entry *yaml, struct error *err)
{
    static const char *const known[] = { "target",  "duration", "concurrency",
                                         "prepare", "workload", "ensure_objects" };
    const char *key = yaml->key;
    char word[TEXT_BYTES];
    if (after(key, WORKLOAD) != NULL)
        return take_item(reading, &reading->weighted, after(key, WORKLOAD), yaml, err);
    if (after(key, ENSURE) != NULL)
        return take_item(reading, &reading->prepared, after(key, ENSURE), yaml, err);
    if (strcmp(key, "duration") == 0)
        return take_duration(reading, yaml, err);
    if (strcmp(key, "concurrency") == 0)
        return set(reading, "workload.concurrency", yaml->value, yaml->line, err);
    if (strcmp(key, "target") == 0) {
        text_format(reading->target, sizeof(reading->target), "%s", yaml->value);
        return set(reading, "workload.target", yaml->value, yaml->line, err);
    }
    if (yaml->count == 0)
        return 0;
    key = after(key, "prepare.") != NULL ? after(key, "prepare.") : key;
    text_format(word, sizeof(word), "%.*s", (int)strcspn(key, "."), key);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (refuse_typo(word, known[i], err) < 0)
            return error_code(err);
    return ignore(reading, key);
}

static int on_entry(const struct yaml_entry *yaml, void *context, struct error *err)
{
    return take(context, yaml, err) < 0 ? error_prefix(err, "%s", yaml->key) : 0;
}

struct location {
    char text[3 * TEXT_BYTES];
};

/* An entry's whole path, with `name` behind it as in a folder. */
static struct location locate(const struct reading *reading, const struct entry *entry,
                              const char *name)
{
    const char *path = entry->fields[FIELD_PATH];
    const char *const parts[] = { strstr(path, "://") != NULL ? "" : reading->target, path, name };
    struct location location = { "" };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        size_t length = strlen(location.text);
        const char *part = parts[i] + (length > 0 ? strspn(parts[i], "/") : 0);
        bool needs_slash = length > 0 && location.text[length - 1] != '/' && part[0] != '\0';
        text_append(location.text, sizeof(location.text), "%s%s", needs_slash ? "/" : "", part);
    }
    return location;
}

static bool is_operation(const struct entry *entry, enum operation operation)
{
    return strcasecmp(entry->fields[FIELD_OPERATION], operation_names[operation]) == 0;
}

static bool share_a_folder(const char *path, const char *other)
{
    const char *slash = strrchr(path, '/');
    size_t length = slash != NULL ? (size_t)(slash + 1 - path) : 0;
    return strncmp(path, other, length) == 0 && strchr(other + length, '/') == NULL;
}

/*
 * There, a path is matched once, against what was prepared. But a delete here takes what is put in
 * its folder, where there is such a put, so that it does not use up what the gets read.
 */
static void append_sets(struct reading *reading, const struct entry *entry, char *list)
{
    struct location pattern = locate(reading, entry, "");
    size_t before = strlen(list);
    for (size_t i = 0; is_operation(entry, OPERATION_DELETE) && i < reading->weighted.count; i++)
        if (is_operation(&reading->weighted.items[i], OPERATION_PUT) &&
            share_a_folder(pattern.text, locate(reading, &reading->weighted.items[i], "").text))
            text_append(list, LIST_BYTES, "%cput-%zu", list[before] == '\0' ? ':' : '+', i + 1);
    if (list[before] != '\0')
        return;
    text_append(pattern.text, sizeof(pattern.text), "*");
    for (size_t i = 0; i < reading->prepared.count; i++)
        if (fnmatch(pattern.text, locate(reading, &reading->prepared.items[i], PREPARED_NAME).text,
                    0) == 0)
            text_append(list, LIST_BYTES, "%cprepared-%zu", list[before] == '\0' ? ':' : '+',
                        i + 1);
    if (list[before] != '\0')
        return;
    diag_info("%s:%u: nothing that is prepared matches this path, so it gets %s", reading->path,
              entry->line,
              reading->prepared.count > 0 ? "all that is" : "objects of workload.object_size");
    reading->needs_stand_ins |= reading->prepared.count == 0;
    for (size_t i = 0; i < max_u64(reading->prepared.count, 1); i++)
        text_append(list, LIST_BYTES, "%cprepared-%zu", i == 0 ? ':' : '+', i + 1);
}

static const char *field_or(const struct entry *entry, enum field field, const char *usual)
{
    return entry->fields[field][0] != '\0' ? entry->fields[field] : usual;
}

/* Where a bound is missing, it is sai3-bench's own. */
static int append_sizes(const struct entry *entry, char *list, struct error *err)
{
    const char(*fields)[TEXT_BYTES] = entry->fields;
    bool has_bounds = fields[FIELD_MIN][0] != '\0' || fields[FIELD_MAX][0] != '\0';
    bool has_moments = fields[FIELD_MEAN][0] != '\0' || fields[FIELD_DEVIATION][0] != '\0';
    const char *type = field_or(entry, FIELD_TYPE, has_bounds ? "uniform" : "");
    if (fields[FIELD_FIXED][0] != '\0' && type[0] == '\0' && !has_moments)
        text_append(list, LIST_BYTES, ":%s", fields[FIELD_FIXED]);
    else if (fields[FIELD_FIXED][0] != '\0')
        return error_set(err, -EINVAL, "this entry has two sizes; leave one out");
    else if (strcasecmp(type, "uniform") == 0 && !has_moments)
        text_append(list, LIST_BYTES, ":uniform:%s:%s", field_or(entry, FIELD_MIN, "1KiB"),
                    field_or(entry, FIELD_MAX, "1MiB"));
    else if (strcasecmp(type, "lognormal") == 0 && fields[FIELD_MEAN][0] != '\0' &&
             fields[FIELD_DEVIATION][0] != '\0')
        text_append(list, LIST_BYTES, ":lognormal:%s:%s:%s:%s", fields[FIELD_MEAN],
                    fields[FIELD_DEVIATION], field_or(entry, FIELD_MIN, "1"),
                    field_or(entry, FIELD_MAX, "1TiB"));
    else if (type[0] != '\0' || has_moments)
        return error_set(err, -EINVAL,
                         "this entry's sizes are unclear; give type uniform with min and max, or "
                         "type lognormal with mean and std_dev");
    return 0;
}

static int write_prepared(struct reading *reading, size_t index, char *item, struct error *err)
{
    const struct entry *entry = &reading->prepared.items[index];
    if (entry->fields[FIELD_AMOUNT][0] == '\0')
        return error_set(err, -EINVAL, "this entry has no count; add one");
    text_format(item, LIST_BYTES, "%s:prepared-%zu", entry->fields[FIELD_AMOUNT], index + 1);
    return append_sizes(entry, item, err) < 0 ? error_code(err) : workload_check_prepare(item, err);
}

static int write_weighted(struct reading *reading, size_t index, char *item, struct error *err)
{
    const struct entry *entry = &reading->weighted.items[index];
    char with_weight[LIST_BYTES];
    if (entry->fields[FIELD_OPERATION][0] == '\0' || entry->fields[FIELD_AMOUNT][0] == '\0')
        return error_set(err, -EINVAL, "this entry needs both an op and a weight; add the other");
    text_format(item, LIST_BYTES, "%s:%s", entry->fields[FIELD_OPERATION],
                entry->fields[FIELD_AMOUNT]);
    if (is_operation(entry, OPERATION_PUT)) {
        text_append(item, LIST_BYTES, ":put-%zu", index + 1);
        if (append_sizes(entry, item, err) < 0)
            return error_code(err);
    }
    /* Alone, a weight of 0 would be refused. */
    if (workload_check_mix(text_format(with_weight, LIST_BYTES, "%s,list:1", item), err) < 0)
        return error_code(err);
    if (!is_operation(entry, OPERATION_PUT) && !is_operation(entry, OPERATION_LIST))
        append_sets(reading, entry, item);
    return 0;
}

static int set_list(struct reading *reading, const char *key, const struct entries *entries,
                    struct error *err)
{
    char list[LIST_BYTES] = "";
    char item[LIST_BYTES];
    bool is_mix = entries == &reading->weighted;
    unsigned line = reading->weighted.items[0].line;
    if (!is_mix && reading->needs_stand_ins)
        text_format(list, sizeof(list), "%s:prepared-1", option_find(key)->preset);
    for (size_t i = 0; i < entries->count; i++) {
        line = entries->items[i].line != 0 ? entries->items[i].line : line;
        if ((is_mix ? write_weighted : write_prepared)(reading, i, item, err) < 0)
            return error_prefix(err, "%s:%u", reading->path, line);
        text_append(list, sizeof(list), "%s%s", i > 0 ? "," : "", item);
    }
    line = entries->count > 0 ? entries->items[0].line : line;
    return set(reading, key, list, line, err) < 0 ? error_prefix(err, "%s:%u", reading->path, line)
                                                  : 0;
}

/* With no target, every path is whole. The first one's folder then says where the mix runs. */
static int take_target_from_paths(struct reading *reading, struct error *err)
{
    const struct entry *first = &reading->weighted.items[0];
    const char *path = first->fields[FIELD_PATH];
    char folder[TEXT_BYTES];
    if (reading->target[0] != '\0' || strstr(path, "://") == NULL)
        return 0;
    text_format(folder, sizeof(folder), "%.*s", (int)strcspn(path, "*?["), path);
    strrchr(folder, '/')[1] = '\0';
    return set(reading, "workload.target", folder, first->line, err);
}

static int apply(struct reading *reading, const char *text, struct error *err)
{
    if (yaml_each_nested_entry(reading->path, text, on_entry, reading, err) < 0)
        return error_code(err);
    if (reading->weighted.count == 0)
        return error_set(
            err, -EINVAL,
            "%s has no operations; add a workload, which lists each op with its weight",
            reading->path);
    if (set_list(reading, "workload.mix", &reading->weighted, err) < 0 ||
        set_list(reading, "workload.prepare", &reading->prepared, err) < 0 ||
        take_target_from_paths(reading, err) < 0)
        return error_code(err);
    diag_info("%s: Weir syncs each put and delete, and uses only objects that it makes and "
              "removes%s%.*s",
              reading->path,
              reading->ignored[0] != '\0' ? "; these keys have no meaning here:" : "",
              (int)strlen(reading->ignored) - (reading->ignored[0] != '\0'), reading->ignored);
    return 0;
}

int sai3_apply(struct conf *conf, const char *path, const char *text, struct error *err)
{
    struct reading *reading = calloc(1, sizeof(*reading));
    if (reading == NULL)
        return error_no_memory(err);
    reading->conf = conf;
    reading->path = path;
    int status = apply(reading, text, err);
    free(reading);
    return status;
}

static int note_own_key(const struct yaml_entry *yaml, void *is_own, struct error *err)
{
    const char *item = after(yaml->key, WORKLOAD);
    *(bool *)is_own |= (item != NULL && isdigit((unsigned char)item[0])) ||
                       after(yaml->key, ENSURE) != NULL || strcmp(yaml->key, "target") == 0 ||
                       strcmp(yaml->key, "workload.op") == 0;
    return 0;
}

bool sai3_is_in(const char *text)
{
    struct error at_reading;
    bool is_own = false;
    yaml_each_nested_entry("", text, note_own_key, &is_own, &at_reading);
    return is_own;
}
