#include "weir/sweep/template.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/diag.h"
#include "conf/mochi.h"
#include "conf/options.h"
#include "conf/sai3.h"
#include "conf/source.h"
#include "conf/yaml.h"
#include "daemon/allocate.h"
#include "weir/sweep/space.h"

/* A searched key has its first choice from here, until something later sets it. */
#define ORIGIN "the template"
#define ENGINE_KEY "broker.io_engine"
#define EVEN_STEPS 64

static void add_number(json_t *values, uint64_t number)
{
    json_array_append_new(values, json_sprintf("%" PRIu64, number));
}

/* A long range is thinned to four round values in each doubling, or else to even steps. */
static uint64_t next_in_range(uint64_t number, uint64_t low, uint64_t high)
{
    if (high - low < CHOICES_MAX)
        return number + 1;
    if (high / 4 < low)
        return number + divide_up(high - low, EVEN_STEPS);
    uint64_t step = max_u64((1ULL << (63 - __builtin_clzll(number | 1))) / 4, 1);
    return number / step * step + step;
}

static int expand_range(json_t *values, struct error *err)
{
    uint64_t low = 0;
    uint64_t high = 0;
    if (json_array_size(values) != 2 ||
        parse_size(json_string_value(json_array_get(values, 0)), &low, err) < 0 ||
        parse_size(json_string_value(json_array_get(values, 1)), &high, err) < 0 || low > high ||
        high > INT64_MAX)
        return error_set(err, -EINVAL, "write two whole numbers, the lower first, as in [1, 16]");
    json_array_clear(values);
    for (uint64_t number = low; number < high; number = next_in_range(number, low, high))
        add_number(values, number);
    add_number(values, high);
    return 0;
}

static int read_values(json_t *values, const struct yaml_entry *entry, struct error *err)
{
    for (const char *at = entry->value; entry->count > 0; at++) {
        size_t length = strcspn(at, ",");
        json_array_append_new(values, json_stringn(at, length));
        if (*(at += length) == '\0')
            break;
    }
    if (entry->count < 2 || json_array_size(values) != entry->count || entry->count > CHOICES_MAX)
        return error_set(err, -EINVAL,
                         "write a list of 2 to %d values with no comma in them, as in [a, b]",
                         CHOICES_MAX);
    return strcasecmp(strrchr(entry->key, '.'), "._range") == 0 ? expand_range(values, err) : 0;
}

/* Gives [{ "label", "settings" }] of one key of Weir's, without those that mean the same. */
static int add_choice(json_t *choices, const char *key, const char *value, struct error *err)
{
    struct conf conf;
    conf_init(&conf);
    int status = mochi_set(&conf, key, value, err);
    for (size_t i = 0; i < option_count && status == 0; i++) {
        const char *text = conf.settings[i].text;
        bool is_new = conf.settings[i].origin != NULL;
        JSON_EACH(choice, choices)
            is_new = is_new && strcmp(json_find_text(choice, "label"), text) != 0;
        if (is_new)
            json_array_append_new(
                choices, json_pack("{ss s{ss}}", "label", text, "settings", options[i].name, text));
    }
    conf_destroy(&conf);
    return status;
}

/* `context` has { "kind", "choices" } under each of the benchmark's keys. The last entry wins. */
static int on_entry(const struct yaml_entry *entry, void *context, struct error *err)
{
    const char *kind = strrchr(entry->key, '.');
    if (!mochi_is_searched(entry->key)) {
        json_object_del(context, entry->key);
        return 0;
    }
    if (kind == NULL)
        return error_set(err, -EINVAL, "%s belongs under a key; indent it", entry->key);
    char *key = require_memory(strndup(entry->key, (size_t)(kind - entry->key)));
    const json_t *earlier = json_object_get(context, key);
    json_t *values = json_array();
    json_t *choices = json_array();
    int status = earlier != NULL && strcmp(json_find_text(earlier, "kind"), kind) != 0
                     ? error_set(err, -EINVAL, "the key has %s too; give one of the two",
                                 json_find_text(earlier, "kind") + 1)
                     : read_values(values, entry, err);
    JSON_EACH(value, values)
        status = status < 0 ? status : add_choice(choices, key, json_string_value(value), err);
    json_object_set_new(context, key, json_pack("{ss so}", "kind", kind, "choices", choices));
    json_decref(values);
    free(key);
    return status < 0 ? error_prefix(err, "%s", entry->key) : 0;
}

static const char *origin_of(const struct conf *conf, const char *key)
{
    const char *origin = conf->settings[option_find(key) - options].origin;
    return origin != NULL ? origin : "";
}

/* Two of the benchmark's keys choose the engine, and either can rule io_uring out. */
static bool is_ruled_out(const struct conf *conf, const char *key, const char *path)
{
    return strcmp(key, ENGINE_KEY) == 0 && strncmp(origin_of(conf, key), path, strlen(path)) == 0 &&
           strcmp(option_text(option_find(key), conf), "threads") == 0;
}

static int take_choices(struct conf *conf, json_t *searched, json_t *choices, const char *path,
                        struct error *err)
{
    const json_t *first = json_array_get(choices, 0);
    const char *key = json_object_iter_key(json_object_iter(json_find(first, "settings")));
    if (is_ruled_out(conf, key, path))
        return 0;
    if (json_array_size(choices) > 1)
        json_object_set(searched, key, choices);
    return conf_set(conf, key, json_find_text(first, "label"), ORIGIN, err);
}

int template_load(struct conf *conf, json_t *searched, const char *path, struct error *err)
{
    char *text = NULL;
    char ignored[ERROR_TEXT_BYTES] = "";
    const char *key = NULL;
    const json_t *axis = NULL;
    if (source_read(path, "configuration file", SOURCE_BYTES_MAX, &text, err) < 0)
        return error_code(err);
    if (sai3_is_in(text)) {
        free(text);
        return conf_load_file(conf, path, err);
    }
    json_t *axes = json_object();
    int status = yaml_each_entry(path, text, on_entry, axes, err);
    if (status == 0)
        status = mochi_apply_constants(conf, path, text, err);
    json_object_foreach(axes, key, axis) {
        json_t *choices = json_find(axis, "choices");
        if (json_array_size(choices) == 0)
            text_append(ignored, sizeof(ignored), "%s%s", ignored[0] != '\0' ? ", " : "", key);
        else if (status == 0)
            status = take_choices(conf, searched, choices, path, err);
    }
    if (status == 0 && ignored[0] != '\0')
        diag_info("%s: these keys have no meaning here, and are not searched: %s", path, ignored);
    json_decref(axes);
    free(text);
    return status;
}

int template_add_axes(json_t *space, json_t *searched, const struct conf *conf, struct error *err)
{
    const char *key = NULL;
    json_t *choices = NULL;
    json_object_foreach(searched, key, choices)
        if (strcmp(origin_of(conf, key), ORIGIN) == 0 && space_add(space, key, choices, err) < 0)
            return error_code(err);
    return 0;
}
