#include "weir/sweep/space.h"

#include <stdlib.h>
#include <string.h>

#include "conf/conf.h"
#include "daemon/allocate.h"

static json_t *choices_of(const json_t *space, size_t axis)
{
    return json_find(json_array_get(space, axis), "choices");
}

json_t *space_keys(const json_t *space)
{
    json_t *all = json_object();
    json_t *keys = json_array();
    const char *key = NULL;
    const json_t *value = NULL;
    JSON_EACH(axis, space)
        JSON_EACH(choice, json_find(axis, "choices"))
            json_object_update(all, json_find(choice, "settings"));
    json_object_foreach(all, key, value)
        json_array_append_new(keys, json_string(key));
    json_decref(all);
    return keys;
}

int space_add(json_t *space, const char *title, json_t *choices, struct error *err)
{
    json_t *keys = space_keys(space);
    int status = 0;
    JSON_EACH(key, keys)
        JSON_EACH(choice, choices)
            if (json_object_get(json_find(choice, "settings"), json_string_value(key)) != NULL)
                status = error_set(err, -EINVAL, "%s is varied twice; give all its values at once",
                                   json_string_value(key));
    json_decref(keys);
    if (json_array_size(space) == AXES_MAX)
        status = error_set(err, -E2BIG, "vary at most %d keys", AXES_MAX);
    json_array_append_new(space, json_pack("{ss sO}", "title", title, "choices", choices));
    return status;
}

static char *trim(char *text)
{
    for (size_t length = strlen(text); length > 0 && text[length - 1] == ' '; length--)
        text[length - 1] = '\0';
    return text + strspn(text, " ");
}

/* Cuts the next value out of `*rest`, which is NULL after the last. Gives NULL at a stray quote. */
static char *cut_value(char **rest)
{
    *rest += strspn(*rest, " ");
    if (**rest != '"')
        return trim(strsep(rest, ","));
    ++*rest;
    char *value = strsep(rest, "\"");
    return *rest != NULL && *trim(strsep(rest, ",")) == '\0' ? value : NULL;
}

static int add_choice(json_t *choices, const char *key, const char *value, struct error *err)
{
    struct conf conf;
    conf_init(&conf);
    int status = conf_set(&conf, key, value, "--vary", err);
    conf_destroy(&conf);
    if (status < 0)
        return status;
    JSON_EACH(choice, choices)
        if (strcmp(json_find_text(choice, "label"), value) == 0)
            return error_set(err, -EINVAL,
                             "--vary: %s has %.200s twice; for more runs, use --repeats", key,
                             value);
    if (json_array_size(choices) == CHOICES_MAX)
        return error_set(err, -E2BIG, "--vary: %s has more than %d values; give fewer", key,
                         CHOICES_MAX);
    if (json_array_append_new(choices,
                              json_pack("{ss s{ss}}", "label", value, "settings", key, value)) < 0)
        return error_set(err, -EILSEQ, "--vary: a value of %s is not UTF-8; rename the file", key);
    return 0;
}

static int add_choices(json_t *choices, const char *key, char *rest, struct error *err)
{
    if (rest == NULL)
        return error_set(err, -EINVAL, "--vary %.200s has no values; write --vary KEY=a,b,c", key);
    while (rest != NULL) {
        const char *value = cut_value(&rest);
        if (value == NULL)
            return error_set(
                err, -EINVAL,
                "--vary: %.200s has a stray quote; quote whole values, as in \"a,b\",c", key);
        if (add_choice(choices, key, value, err) < 0)
            return error_code(err);
    }
    return 0;
}

int space_add_axis(json_t *space, const char *text, struct error *err)
{
    char *copy = memcpy(allocate(strlen(text) + 1, 1), text, strlen(text));
    char *rest = copy;
    const char *key = trim(strsep(&rest, "="));
    json_t *choices = json_array();
    int status = add_choices(choices, key, rest, err);
    if (status == 0)
        status = space_add(space, key, choices, err);
    json_decref(choices);
    free(copy);
    return status;
}

static json_t *strategy_choice(const char *strategy, const char *label, const char *key,
                               const char *value)
{
    return json_pack("{so s{ss ss}}", "label", json_sprintf("%s, %s", strategy, label), "settings",
                     "broker.forward_strategy", strategy, key, value);
}

int space_add_strategies(json_t *space, struct error *err)
{
    const char *passthrough = forward_strategy_names[FORWARD_PASSTHROUGH];
    json_t *choices = json_array();
    for (const char *const *strategy = forward_strategy_names; *strategy != NULL; strategy++)
        for (const char *const *ack = ack_timing_names; *strategy != passthrough && *ack != NULL;
             ack++)
            json_array_append_new(choices,
                                  strategy_choice(*strategy, *ack, "broker.ack_timing", *ack));
    json_array_append_new(
        choices, strategy_choice(passthrough, "persist", "broker.passthrough_persist", "true"));
    json_array_append_new(
        choices, strategy_choice(passthrough, "no persist", "broker.passthrough_persist", "false"));
    int status = space_add(space, "strategy", choices, err);
    json_decref(choices);
    return status;
}

size_t space_axis_size(const json_t *space, size_t axis)
{
    return json_array_size(choices_of(space, axis));
}

double space_size(const json_t *space)
{
    double size = 1;
    for (size_t axis = 0; axis < json_array_size(space); axis++)
        size *= (double)space_axis_size(space, axis);
    return size;
}

bool space_step(const json_t *space, struct point *point)
{
    for (size_t axis = json_array_size(space); axis-- > 0;) {
        point->choices[axis] =
            (uint8_t)((point->choices[axis] + 1U) % space_axis_size(space, axis));
        if (point->choices[axis] != 0)
            return true;
    }
    return false;
}

json_t *space_describe(const json_t *space, struct point point)
{
    json_t *name = json_string(json_array_size(space) == 0 ? "the configuration" : "");
    json_t *labels = json_array();
    json_t *settings = json_object();
    JSON_EACH(axis, space) {
        const json_t *choice =
            json_array_get(json_find(axis, "choices"), point.choices[axis_index]);
        const char *title = json_find_text(axis, "title");
        bool is_key = strchr(title, '.') != NULL;
        json_t *longer =
            json_sprintf("%s%s%s%s%s", json_string_value(name), axis_index > 0 ? ", " : "",
                         is_key ? title : "", is_key ? "=" : "", json_find_text(choice, "label"));
        json_decref(name);
        name = longer;
        json_array_append(labels, json_find(choice, "label"));
        json_object_update(settings, json_find(choice, "settings"));
    }
    return json_pack("{so so so}", "name", name, "choices", labels, "settings", settings);
}
