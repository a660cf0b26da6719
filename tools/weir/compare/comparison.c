#include "weir/compare/comparison.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "weir/common/provenance.h"
#include "weir/compare/caveats.h"
#include "weir/compare/ratio.h"

static const char *const usual_figures[] = { "ops", "throughput", "p99", "ack_p50", "cpu" };

/* In the order in which one decides the verdict over another. */
enum outcome {
    NOISE,
    UNKNOWN,
    BETTER,
    WORSE,
    FAILED,
    OUTCOME_COUNT
};
static const char *const outcome_names[] = { "noise", "unknown", "better", "worse", "failed" };

/* One figure of one point. */
struct row {
    const char *point;
    const struct metric *metric;
    struct tally a;
    struct tally b;
    bool is_measured; /* in every run, since those that lack a latency are the slowest */
    bool has_failed;  /* in B alone */
};

struct comparison {
    const struct question *question;
    struct row *rows;
    size_t row_count;
    size_t tested_count;
    size_t outcome_counts[OUTCOME_COUNT];
    size_t regression_count;
    double hidden; /* the largest change for the worse that an interval leaves room for */
    const char *hidden_in;
};

static bool add_up(struct tally *tally, const json_t *point, const struct metric *metric)
{
    const json_t *values = json_object_get(json_find(point, "values"), metric->column);
    JSON_EACH(value, values)
        if (json_number_value(value) > 0)
            tally_add(tally, json_number_value(value));
    return tally->count > 0 && tally->count == json_array_size(values);
}

static bool is_testable(const struct row *row)
{
    return row->is_measured && !row->has_failed &&
           min_u64(row->a.count, row->b.count) >= RATIO_RUNS_MIN;
}

static void add_row(struct comparison *all, const json_t *a, const json_t *b,
                    const struct metric *metric)
{
    struct row row = { .point = json_find_text(a, "name"), .metric = metric };
    row.is_measured = add_up(&row.a, a, metric);
    row.is_measured &= add_up(&row.b, b, metric);
    row.has_failed =
        row.a.count > 0 && json_find(b, "failure") != NULL && json_find(a, "failure") == NULL;
    /* A figure that neither has is worth a row only if it was asked for, and the point ran. */
    if (row.a.count + row.b.count == 0 &&
        (all->question->figures == 0 || json_object_size(json_find(a, "values")) == 0))
        return;
    all->rows[all->row_count++] = row;
    all->tested_count += is_testable(&row);
}

static void add_point(struct comparison *all, const json_t *a, const json_t *b, enum side_kind kind)
{
    uint64_t figures = all->question->figures;
    if (kind == SIDE_RATES)
        add_row(all, a, b, &metric_rate);
    else if (figures == 0)
        for (size_t i = 0; i < COUNT_OF(usual_figures); i++)
            add_row(all, a, b, metric_named(usual_figures[i]));
    else
        for (size_t i = 0; i < metric_count; i++)
            if ((figures >> i & 1) != 0)
                add_row(all, a, b, &metrics[i]);
}

/* How much worse a ratio is: 0.1 for a tenth less throughput, or a tenth more latency. */
static double loss_of(const struct row *row, double ratio)
{
    return metric_is_better_high(row->metric) ? 1 - ratio : ratio - 1;
}

/* Each test gets an equal part of the risk. */
static enum outcome test(struct comparison *all, const struct row *row, json_t *entry)
{
    struct interval ratio =
        ratio_interval(&row->a, &row->b, COMPARISON_RISK / (double)all->tested_count);
    double least = fmin(loss_of(row, ratio.low), loss_of(row, ratio.high));
    double most = fmax(loss_of(row, ratio.low), loss_of(row, ratio.high));
    json_object_set_new(entry, "change_low", json_real(ratio.low - 1));
    json_object_set_new(entry, "change_high", json_real(ratio.high - 1));
    if (most > all->hidden) {
        all->hidden = most;
        all->hidden_in = row->metric->name;
    }
    return least > 0 ? WORSE : most < 0 ? BETTER : NOISE;
}

static json_t *tally_to_json(const struct tally *tally)
{
    return json_pack("{so so}", "runs", json_count(tally->count), "mean",
                     tally->count > 0 ? json_real(tally_typical(tally)) : json_null());
}

static json_t *judge(struct comparison *all, const struct row *row)
{
    double ratio = tally_typical(&row->b) / tally_typical(&row->a);
    double limit = all->question->limit;
    json_t *entry = json_pack(
        "{ss? ss so so so sn sn}", "point", row->point[0] != '\0' ? row->point : NULL, "figure",
        row->metric->name, "a", tally_to_json(&row->a), "b", tally_to_json(&row->b), "change",
        row->is_measured ? json_real(ratio - 1) : json_null(), "change_low", "change_high");
    enum outcome outcome = row->has_failed    ? FAILED
                           : is_testable(row) ? test(all, row, entry)
                                              : UNKNOWN;
    bool is_regression =
        limit >= 0 && (outcome == FAILED || (outcome == WORSE && loss_of(row, ratio) > limit));
    const char *reason = outcome != UNKNOWN ? NULL
                         : row->is_measured ? "too few runs"
                                            : "not measured";
    json_merge(entry, json_pack("{ss ss? sb}", "outcome", outcome_names[outcome], "reason", reason,
                                "is_regression", is_regression));
    all->outcome_counts[outcome]++;
    all->regression_count += is_regression;
    return entry;
}

static void describe_outcomes(const struct comparison *all, char *text, size_t size)
{
    static const char *const phrases[] = {
        [BETTER] = "is better in", [WORSE] = "is worse in", [FAILED] = "failed to run for"
    };
    const size_t *counts = all->outcome_counts;
    for (enum outcome outcome = FAILED; outcome >= BETTER; outcome--)
        if (counts[outcome] > 0)
            text_append(text, size, "B %s %zu of %zu figure%s. ", phrases[outcome], counts[outcome],
                        all->row_count, plural(all->row_count));
    if (text[0] == '\0' && counts[NOISE] > 0)
        text_append(text, size, "No difference stands out from the noise. ");
    if (counts[UNKNOWN] > 0)
        text_append(text, size,
                    "Cannot tell for %zu figure%s: that takes %d runs on each side, all of which "
                    "measured more than 0. To repeat a run, add to its file with \"weir run --json "
                    "- >>FILE\". ",
                    counts[UNKNOWN], plural(counts[UNKNOWN]), RATIO_RUNS_MIN);
}

static json_t *verdict_on(const struct comparison *all)
{
    char text[1024] = "";
    double limit = all->question->limit;
    enum outcome outcome = FAILED;
    while (all->outcome_counts[outcome] == 0)
        outcome--;
    describe_outcomes(all, text, sizeof(text));
    if (all->regression_count > 0)
        text_append(text, sizeof(text), "%zu regressed by more than %g%%. ", all->regression_count,
                    100 * limit);
    else if (limit >= 0 && all->hidden > limit)
        text_append(text, sizeof(text),
                    "No regression beyond %g%% is shown, but the noise leaves room for one of "
                    "%.3g%% in %s; more or longer runs would narrow that. ",
                    100 * limit, 100 * all->hidden, all->hidden_in);
    else if (limit >= 0 && all->outcome_counts[UNKNOWN] == 0)
        text_append(text, sizeof(text), "A regression beyond %g%% is ruled out. ", 100 * limit);
    return json_pack("{ss ss% so so}", "outcome", outcome_names[outcome], "text", text,
                     strlen(text) - 1, "regressions", json_count(all->regression_count), "untested",
                     json_count(all->outcome_counts[UNKNOWN]));
}

static json_t *side_to_json(const struct side *side)
{
    bool has_dates = side->first_date.text[0] != '\0';
    return json_pack("{sO ss so ss? ss?}", "file", side->name, "kind",
                     side->kind == SIDE_RUNS ? "run" : "sweep", "results",
                     json_count(side->result_count), "first_date",
                     has_dates ? side->first_date.text : NULL, "last_date",
                     has_dates ? side->last_date.text : NULL);
}

static json_t *comparison_to_json(struct comparison *all, const struct side *a,
                                  const struct side *b)
{
    double limit = all->question->limit;
    json_t *figures = json_array();
    for (size_t i = 0; i < all->row_count; i++)
        json_array_append_new(figures, judge(all, &all->rows[i]));
    bool is_ok = limit < 0 || all->regression_count + all->outcome_counts[UNKNOWN] == 0;
    json_t *result = provenance_add(
        json_pack("{si sb ss}", "schema", COMPARISON_SCHEMA, "ok", is_ok, "version", WEIR_VERSION));
    json_merge(result, json_pack("{so so sf so so so so so}", "a", side_to_json(a), "b",
                                 side_to_json(b), "confidence", 1 - COMPARISON_RISK,
                                 "max_regression", limit >= 0 ? json_real(limit) : json_null(),
                                 "figures", figures, "differences", caveats_differences(a, b),
                                 "warnings", caveats_warnings(a, b), "verdict", verdict_on(all)));
    return result;
}

int comparison_make(json_t **result, const struct side *a, const struct side *b,
                    const struct question *question, struct error *err)
{
    static const char *const kinds[] = {
        [SIDE_RUNS] = "a run", [SIDE_SWEEPS] = "a sweep", [SIDE_RATES] = "a sweep with --max-rate"
    };
    if (a->kind != b->kind)
        return error_set(err, -EINVAL, "%s is of %s, and %s of %s; give two of a kind",
                         json_string_value(a->name), kinds[a->kind], json_string_value(b->name),
                         kinds[b->kind]);
    if (a->kind == SIDE_RATES && question->figures != 0)
        return error_set(err, -EINVAL,
                         "sweeps with --max-rate are compared by that rate; leave out --figure");
    struct comparison all = { .question = question,
                              .rows = allocate(json_object_size(a->points) * metric_count + 1,
                                               sizeof(struct row)) };
    const char *key = NULL;
    const json_t *point = NULL;
    json_object_foreach(a->points, key, point)
        if (json_object_get(b->points, key) != NULL)
            add_point(&all, point, json_object_get(b->points, key), a->kind);
    *result = all.row_count > 0 ? comparison_to_json(&all, a, b) : NULL;
    free(all.rows);
    return *result != NULL ? 0
                           : error_set(err, -ENODATA, "%s and %s have no %s in common",
                                       json_string_value(a->name), json_string_value(b->name),
                                       a->kind == SIDE_RUNS ? "measured figure" : "measured point");
}
