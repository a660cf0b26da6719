#include "weir/compare/side.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "weir/compare/documents.h"
#include "weir/compare/facts.h"
#include "weir/run/result.h"
#include "weir/sweep/journal.h"

#define FIGURE_MIN 1e-12
#define FIGURE_MAX 1e18

static json_t *point_for(struct side *side, const char *name, const json_t *settings)
{
    char *text = json_dumps(settings, JSON_COMPACT | JSON_SORT_KEYS);
    const char *key = text != NULL ? text : name;
    if (json_object_get(side->points, key) == NULL)
        json_object_set_new(side->points, key, json_pack("{ss s{}}", "name", name, "values"));
    json_t *point = json_object_get(side->points, key);
    free(text);
    return point;
}

static int add_value(json_t *point, const struct metric *metric, json_t *value, struct error *err)
{
    json_t *values = json_find(point, "values");
    double number = json_number_value(value);
    if (value != NULL && !json_is_null(value) &&
        (!json_is_number(value) || (number != 0 && number < FIGURE_MIN) || number > FIGURE_MAX))
        return error_set(err, -EINVAL, "its %s is not a number that a run could have measured",
                         metric->column);
    if (json_object_get(values, metric->column) == NULL)
        json_object_set_new(values, metric->column, json_array());
    return json_array_append(json_object_get(values, metric->column),
                             value != NULL ? value : json_null());
}

static int add_run(struct side *side, const json_t *result, struct error *err)
{
    if (!json_is_true(json_find(result, "ok")))
        return error_set(err, -EINVAL, "that run failed, and has no figures: %s",
                         json_find_text(result, "error"));
    json_t *point = point_for(side, "", NULL);
    for (size_t i = 0; i < metric_count; i++)
        if (add_value(point, &metrics[i], json_find(result, metrics[i].path), err) < 0)
            return error_code(err);
    return 0;
}

/*
 * A sweep may have only the least, the median and the most. Of up to three repeats, those are all.
 * Of more, they scatter more widely than three runs would, so the test errs towards noise.
 */
static json_t *values_in(struct side *side, const json_t *spread, double runs)
{
    if (json_is_array(json_find(spread, "values")))
        return json_copy(json_find(spread, "values"));
    json_t *values = json_pack("[O?]", json_find(spread, "min"));
    bool has_median = runs > 2 && side->kind != SIDE_RATES; /* a rate has the least in its place */
    if (runs > 1)
        json_array_append(values, json_find(spread, "max"));
    if (has_median)
        json_array_append(values, json_find(spread, "median"));
    side->lacks_values |= json_is_object(spread) && runs > (double)json_array_size(values);
    return values;
}

static int add_spread(struct side *side, json_t *point, const json_t *entry,
                      const struct metric *metric, struct error *err)
{
    const json_t *spread = json_object_get(json_find(entry, "figures"), metric->column);
    double runs = json_find_number(entry, "runs");
    json_t *values = values_in(side, spread, runs);
    int status = 0;
    if (json_find(spread, "values") != NULL && (double)json_array_size(values) < runs)
        json_array_append_new(values, json_null()); /* for the repeats that lack it */
    JSON_EACH(value, values)
        status = status < 0 ? status : add_value(point, metric, value, err);
    json_decref(values);
    return status;
}

static int add_sweep(struct side *side, const json_t *result, struct error *err)
{
    JSON_EACH(entry, json_find(result, "points")) {
        json_t *point =
            point_for(side, json_find_text(entry, "name"), json_find(entry, "settings"));
        if (strcmp(json_find_text(entry, "status"), "failed") == 0)
            json_object_set_new(point, "failure", json_string(json_find_text(entry, "reason")));
        if (json_find_number(entry, "runs") < 1)
            continue;
        /* Beside a rate, the other figures belong to whichever rate was found. */
        bool has_rate = side->kind == SIDE_RATES;
        for (size_t i = 0; i < (has_rate ? 1 : metric_count); i++)
            if (add_spread(side, point, entry, has_rate ? &metric_rate : &metrics[i], err) < 0)
                return error_code(err);
    }
    return 0;
}

static enum side_kind kind_of(const json_t *result)
{
    if (json_is_array(json_find(result, "points")))
        return strcmp(json_find_text(result, "ranked_by"), metric_rate.name) == 0 ? SIDE_RATES
                                                                                  : SIDE_SWEEPS;
    return json_find(result, "bytes_per_second") != NULL || json_find(result, "error") != NULL
               ? SIDE_RUNS
               : SIDE_EMPTY;
}

/* A copy would pass for a repeat without any noise. Of a sweep, only the points count. */
static bool is_copy(struct side *side, const json_t *result)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    char key[2 * sizeof(digest) + 1] = "";
    char *text = json_dumps(side->kind == SIDE_RUNS ? result : json_find(result, "points"),
                            JSON_COMPACT | JSON_SORT_KEYS);
    ASSERT(text != NULL);
    SHA256((const unsigned char *)text, strlen(text), digest);
    free(text);
    for (size_t i = 0; i < sizeof(digest); i++)
        text_append(key, sizeof(key), "%02x", digest[i]);
    bool was_seen = json_object_get(side->seen, key) != NULL;
    json_object_set_new(side->seen, key, json_true());
    return was_seen;
}

static void add_date(struct side *side, const char *text)
{
    struct moment moment;
    struct error unused;
    if (moment_parse(text, &moment, &unused) < 0 || moment.kind != MOMENT_UNIX)
        return;
    struct time_text date = format_time_to_second(moment.ns);
    if (side->first_date.text[0] == '\0' || strcmp(date.text, side->first_date.text) < 0)
        side->first_date = date;
    if (strcmp(date.text, side->last_date.text) > 0)
        side->last_date = date;
}

static int add_result(void *context, const json_t *result, struct error *err)
{
    struct side *side = context;
    enum side_kind kind = kind_of(result);
    double schema = json_find_number(result, "schema");
    if (schema > RESULT_SCHEMA)
        return error_set(err, -EINVAL, "it has schema %g; compare it with a newer Weir", schema);
    if (schema != RESULT_SCHEMA || kind == SIDE_EMPTY)
        return error_set(err, -EINVAL,
                         "it is not from weir run --json, nor a sweep's " JOURNAL_JSON);
    if (side->kind != SIDE_EMPTY && side->kind != kind)
        return error_set(err, -EINVAL,
                         "it is another kind of result than those before it; keep them apart");
    side->kind = kind;
    if (is_copy(side, result)) {
        side->copy_count++;
        return 0;
    }
    side->result_count++;
    side->lacks_settings |= json_find(result, "config") == NULL;
    facts_add(side->facts, result);
    add_date(side, json_find_text(result, "date"));
    return kind == SIDE_RUNS ? add_run(side, result, err) : add_sweep(side, result, err);
}

int side_load(struct side *side, const char *path, struct error *err)
{
    char file[PATH_MAX];
    *side = (struct side){ .name = json_readable(text_format(file, sizeof(file), "%s", path)),
                           .points = json_object(),
                           .facts = json_object(),
                           .seen = json_object() };
    if (path_format(file, err, "%s%s", path, path_is_folder(path) ? "/" JOURNAL_JSON : "") < 0)
        return error_code(err);
    return documents_read(file, add_result, side, err);
}

void side_destroy(struct side *side)
{
    json_decref(side->name);
    json_decref(side->points);
    json_decref(side->facts);
    json_decref(side->seen);
}
