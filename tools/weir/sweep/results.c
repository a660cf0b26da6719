#include "weir/sweep/results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "weir/common/provenance.h"
#include "weir/common/sort.h"
#include "weir/run/result.h"

static const char *const status_names[] = { "ok", "missed", "pending", "failed", "skipped" };

static json_t *figure_of(const json_t *trial, const struct metric *metric)
{
    return json_object_get(json_find(trial, "figures"), metric->column);
}

static json_t *number_like(double number, bool is_whole)
{
    return is_whole ? json_integer(llround(number)) : json_real(number);
}

/*
 * The highest rate of one repeat may lie above a rate that failed in another. So the lowest stands
 * for them all, in the median's place, and there is none unless every repeat found one.
 */
static json_t *spread_of(const json_t *trials, const struct metric *metric)
{
    double figures[REPEATS_MAX];
    size_t count = 0;
    bool is_whole = true;
    JSON_EACH(trial, trials) {
        const json_t *figure = figure_of(trial, metric);
        if (json_is_number(figure))
            figures[count++] = json_number_value(figure);
        is_whole &= !json_is_real(figure);
    }
    if (count == 0 || (metric == &metric_rate && count < json_array_size(trials)))
        return json_null();
    json_t *values = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(values, number_like(figures[i], is_whole));
    double median = median_of_numbers(figures, count);
    return json_pack("{so so so so}", "median",
                     number_like(metric == &metric_rate ? figures[0] : median, is_whole), "min",
                     number_like(figures[0], is_whole), "max",
                     number_like(figures[count - 1], is_whole), "values", values);
}

/* Those that ran at `rate`, so that the figures beside a rate are its own. All, if it is NULL. */
static json_t *trials_at(const json_t *trials, const json_t *rate)
{
    json_t *chosen = json_array();
    JSON_EACH(trial, trials)
        if (rate == NULL || json_equal(rate, figure_of(trial, &metric_rate)))
            json_array_append(chosen, trial);
    return chosen;
}

static enum score_status status_of(const struct sweep *sweep, const json_t *trial)
{
    for (enum score_status status = SCORE_FAILED; status <= SCORE_SKIPPED; status++)
        if (strcmp(json_find_text(trial, "status"), status_names[status]) == 0)
            return status;
    return trial_miss(sweep, trial) == NULL && json_is_number(figure_of(trial, sweep->rank))
               ? SCORE_OK
               : SCORE_MISSED;
}

struct score score_of(const struct sweep *sweep, const struct candidate *candidate)
{
    struct score score = { SCORE_PENDING, INFINITY, NULL };
    JSON_EACH(trial, candidate->trials)
        if (trial_index == 0 || status_of(sweep, trial) > score.status)
            score = (struct score){ status_of(sweep, trial), INFINITY, trial };
    json_t *spread = spread_of(candidate->trials, sweep->rank);
    if (score.status <= SCORE_MISSED && !json_is_null(spread))
        score.cost =
            (metric_is_better_high(sweep->rank) ? -1 : 1) * json_find_number(spread, "median");
    json_decref(spread);
    return score;
}

int score_compare(struct score one, struct score other)
{
    return one.status != other.status ? (int)one.status - (int)other.status
                                      : (one.cost > other.cost) - (one.cost < other.cost);
}

static json_t *reason_for(const struct sweep *sweep, struct score score)
{
    if (score.status != SCORE_MISSED)
        return json_incref(json_find(score.trial, "reason"));
    const struct requirement *miss = trial_miss(sweep, score.trial);
    if (miss == NULL && sweep->rank == &metric_rate)
        return json_string("it kept up with no rate that was tried");
    if (miss == NULL)
        return json_sprintf("it gave no %s to rank by", sweep->rank->name);
    return json_sprintf(
        "%s, with %s", miss->text,
        unit_format_json(miss->metric->unit, figure_of(score.trial, miss->metric)).text);
}

static json_t *commonest_bottleneck(const json_t *trials)
{
    json_t *commonest = NULL;
    size_t most = 0;
    JSON_EACH(trial, trials) {
        size_t count = 0;
        JSON_EACH(other, trials)
            count +=
                (size_t)json_equal(json_find(trial, "bottleneck"), json_find(other, "bottleneck"));
        commonest = count > most ? json_find(trial, "bottleneck") : commonest;
        most = max_u64(most, count);
    }
    return commonest;
}

struct ranked_point {
    struct score score;
    const struct candidate *candidate;
};

static int compare_ranked(const void *one, const void *other)
{
    const struct ranked_point *first = one;
    const struct ranked_point *second = other;
    int order = score_compare(first->score, second->score);
    return order != 0 ? order : (int)(first->candidate - second->candidate);
}

static json_t *ranked_to_json(const struct sweep *sweep, struct ranked_point ranked, size_t index)
{
    bool is_ranked = ranked.score.status <= SCORE_MISSED;
    const json_t *trials = is_ranked ? ranked.candidate->trials : NULL;
    json_t *point = json_copy(ranked.candidate->description);
    json_t *figures = json_object();
    if (sweep->rank == &metric_rate)
        json_object_set_new(figures, metric_rate.column, spread_of(trials, &metric_rate));
    json_t *alike = trials_at(trials, json_find(json_find(figures, metric_rate.column), "median"));
    for (size_t i = 0; i < (sweep->is_of_mixes ? metric_count : stream_metric_count); i++)
        json_object_set_new(figures, metrics[i].column, spread_of(alike, &metrics[i]));
    json_decref(alike);
    json_merge(point,
               json_pack("{ss so? so so sO? so}", "status", status_names[ranked.score.status],
                         "reason", reason_for(sweep, ranked.score), "rank",
                         is_ranked ? json_count(index + 1) : json_null(), "runs",
                         json_count(json_array_size(trials)), "bottleneck",
                         commonest_bottleneck(trials), "figures", figures));
    return point;
}

/* The transport is part of it, since a daemon would not choose one as a run does. */
static json_t *best_settings(const json_t *point, const json_t *trial)
{
    json_t *settings = json_copy(json_find(point, "settings"));
    const json_t *rate =
        json_find(json_find(json_find(point, "figures"), metric_rate.column), "median");
    if (json_is_string(json_find(trial, "transport")))
        json_object_set(settings, "pipeline.network_protocol", json_find(trial, "transport"));
    if (rate != NULL)
        json_object_set_new(
            settings, "sender.rate",
            json_string(format_exact_rate((uint64_t)json_integer_value(rate)).text));
    return settings;
}

const char *results_risk(const json_t *point)
{
    const json_t *risk = figure_of(point, metric_named("at_risk"));
    if (json_is_null(risk))
        return "It has no log, so it stores nothing and nothing is durable.";
    return json_find_count(risk, "max") > 0 ? "It acknowledges what is not durable yet." : NULL;
}

static json_t *describe_best(const struct sweep *sweep, const json_t *points)
{
    const struct metric *rank = sweep->rank;
    const json_t *first = figure_of(json_array_get(points, 0), rank);
    const json_t *second = json_array_get(points, 1);
    bool is_close =
        strcmp(json_find_text(second, "status"), "ok") == 0 &&
        json_find_number(first, "min") <= json_find_number(figure_of(second, rank), "max") &&
        json_find_number(first, "max") >= json_find_number(figure_of(second, rank), "min");
    struct quantity median = unit_format_json(rank->unit, json_find(first, "median"));
    const char *risk = results_risk(json_array_get(points, 0));
    json_t *text = json_array_size(sweep->space) == 0 && rank == &metric_rate
                       ? json_sprintf("The highest rate that holds is %s.", median.text)
                       : json_sprintf("The best is %s, with %s %s.",
                                      json_find_text(json_array_get(points, 0), "name"), rank->name,
                                      median.text);
    json_t *whole =
        json_sprintf("%s%s%s%s%s", json_string_value(text),
                     is_close ? " The second's runs overlap with it, so the two may be equal." : "",
                     risk != NULL ? " " : "", risk != NULL ? risk : "",
                     risk != NULL ? " --require 'at_risk<=0' rules that out." : "");
    json_decref(text);
    return whole;
}

/* Those of the first repeat that has any. Another's would differ mostly in their numbers. */
static json_t *warnings_in(const json_t *trials)
{
    JSON_EACH(trial, trials)
        if (json_array_size(json_find(trial, "warnings")) > 0)
            return json_find(trial, "warnings");
    return NULL;
}

static json_t *warnings_of(const struct sweep *sweep)
{
    json_t *warnings = json_array();
    json_t *seen = json_object();
    for (size_t i = 0; i < sweep->candidate_count; i++)
        JSON_EACH(warning, warnings_in(sweep->candidates[i].trials)) {
            if (json_object_get(seen, json_string_value(warning)) == NULL)
                json_array_append_new(
                    warnings,
                    json_sprintf("%s (First with %s.)", json_string_value(warning),
                                 json_find_text(sweep->candidates[i].description, "name")));
            json_object_set_new(seen, json_string_value(warning), json_true());
        }
    json_decref(seen);
    return warnings;
}

static json_t *requirements_of(const struct run_plan *plan)
{
    json_t *texts = json_array();
    for (size_t i = 0; i < plan->requirement_count; i++)
        json_array_append_new(texts, json_string(plan->requirements[i].text));
    return texts;
}

static json_t *titles_of(const json_t *space)
{
    json_t *titles = json_array();
    JSON_EACH(axis, space)
        json_array_append(titles, json_find(axis, "title"));
    return titles;
}

/* A sweep that was resumed has the date of its oldest run. */
static json_t *add_origin(json_t *result, const struct sweep *sweep)
{
    const struct run_plan *plan = &sweep->plan;
    provenance_add(result);
    for (size_t i = 0; i < sweep->candidate_count; i++)
        JSON_EACH(trial, sweep->candidates[i].trials)
            if (strcmp(json_find_text(trial, "date"), json_find_text(result, "date")) < 0)
                json_object_set(result, "date", json_find(trial, "date"));
    json_merge(result,
               json_pack("{so so so}", "config", result_config(&plan->conf), "duration_ns",
                         json_count(plan->duration_ns), "warmup_ns", json_count(plan->warmup_ns)));
    return result;
}

json_t *results_to_json(const struct sweep *sweep, bool is_complete)
{
    struct ranked_point *ranking = allocate(sweep->candidate_count, sizeof(*ranking));
    json_t *points = json_array();
    for (size_t i = 0; i < sweep->candidate_count; i++)
        ranking[i] =
            (struct ranked_point){ score_of(sweep, &sweep->candidates[i]), &sweep->candidates[i] };
    qsort(ranking, sweep->candidate_count, sizeof(*ranking), compare_ranked);
    json_t *transport = json_find(ranking[0].score.trial, "transport");
    for (size_t i = 0; i < sweep->candidate_count; i++) {
        json_array_append_new(points, ranked_to_json(sweep, ranking[i], i));
        if (ranking[i].score.status <= SCORE_MISSED &&
            !json_equal(transport, json_find(ranking[i].score.trial, "transport")))
            transport = NULL;
    }
    struct score first = ranking[0].score;
    bool has_winner = is_complete && first.status == SCORE_OK;
    free(ranking);
    json_t *result = json_pack(
        "{si sb ss ss so so sf so so sO? sO? so so s{so} so}", "schema", RESULT_SCHEMA, "ok",
        has_winner, "version", WEIR_VERSION, "ranked_by", sweep->rank->name, "requirements",
        requirements_of(&sweep->plan), "repeats", json_count(sweep->repeats), "grid_points",
        space_size(sweep->space), "axes", titles_of(sweep->space), "keys", space_keys(sweep->space),
        "hosts", json_find(first.trial, "hosts"), "transport", transport, "warnings",
        warnings_of(sweep), "best",
        has_winner ? best_settings(json_array_get(points, 0), first.trial) : json_null(), "verdict",
        "text",
        has_winner ? describe_best(sweep, points)
                   : json_string(!is_complete                   ? "The sweep is not finished."
                                 : first.status == SCORE_MISSED ? "Nothing meets the requirements."
                                                                : "Nothing could be measured."),
        "points", points);
    return add_origin(result, sweep);
}
