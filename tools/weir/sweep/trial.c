/* One measurement of one point. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/diag.h"
#include "payload/input.h"
#include "payload/output.h"
#include "weir/common/provenance.h"
#include "weir/control/interrupt.h"
#include "weir/run/destination.h"
#include "weir/run/run.h"
#include "weir/sweep/sweep.h"

#define RATE_PRECISION 0.03
#define RATE_RANGE 256 /* the lowest rate that is tried is this far below the unpaced one */

static int check_repeatable(const struct conf *conf, struct error *err)
{
    struct stat file;
    const char *output = output_path(conf);
    if (strcmp(conf->sender.input, "-") == 0 ||
        (stat(input_path(conf), &file) == 0 && S_ISFIFO(file.st_mode))) {
        error_format(err, -EINVAL, "a sweep reads it many times; give a file, or generate");
        return conf_blame(conf, "sender.input", err);
    }
    bool is_device = stat(output, &file) == 0 && S_ISCHR(file.st_mode);
    if (strcmp(conf->receiver.output, "discard") == 0 ||
        (output[0] != '\0' && !is_standard_output(output) &&
         (is_device || conf->receiver.overwrite)))
        return 0;
    error_format(
        err, -EINVAL,
        "a sweep writes it many times; give a file and set receiver.overwrite, or discard");
    return conf_blame(conf, "receiver.output", err);
}

static json_t *identities_of(const struct hosts *hosts)
{
    json_t *identities = json_array();
    for (size_t i = 0; i < hosts->count; i++)
        json_array_append(identities, json_find(hosts->items[i].hello, "host"));
    return identities;
}

static json_t *run_once(const struct run_plan *plan, const json_t *settings)
{
    struct conf conf;
    struct error err;
    json_t *result = NULL;
    int status = EXIT_USAGE;
    if (plan_make_conf(plan, settings, &conf, &err) < 0 || check_repeatable(&conf, &err) < 0)
        result = json_pack("{so}", "error", json_readable(err.text));
    else
        status = run_pipeline(plan, &conf, &result);
    conf_destroy(&conf);
    json_t *run =
        status != EXIT_SUCCESS
            ? json_pack("{ss sO}", "status", status == EXIT_USAGE ? "skipped" : "failed", "reason",
                        json_find(result, "error"))
            : json_pack("{ss so sO sO sO so}", "status", "ok", "figures", metrics_of(result),
                        "bottleneck", json_find(result, "verdict.bottleneck"), "warnings",
                        json_find(result, "warnings"), "transport", json_find(result, "transport"),
                        "hosts", identities_of(plan->hosts));
    json_decref(result);
    return run;
}

static bool is_ok(const json_t *run)
{
    return strcmp(json_find_text(run, "status"), "ok") == 0;
}

static void announce(const struct sweep *sweep, const struct candidate *candidate, uint64_t rate,
                     const json_t *run)
{
    char news[ERROR_TEXT_BYTES] = "";
    if (rate != UNLIMITED)
        text_format(news, sizeof(news), " at %s", format_rate(rate).text);
    const struct metric *speed = metric_named(sweep->is_of_mixes ? "ops" : "throughput");
    if (is_ok(run))
        text_append(
            news, sizeof(news), ": %s, p99 %s",
            unit_format_json(speed->unit, json_find(json_find(run, "figures"), speed->column)).text,
            unit_format_json(UNIT_NANOSECONDS, json_find(run, "figures.p99_ns")).text);
    else
        text_append(news, sizeof(news), ": %s: %s", json_find_text(run, "status"),
                    json_find_text(run, "reason"));
    diag_info("[%" PRIu64 "/%" PRIu64 "] %s%s", sweep->trials_made, sweep->trials_planned,
              json_find_text(candidate->description, "name"), news);
}

/* Gives NULL if the sweep cannot go on. The journal owns the run. */
static json_t *recall_or_run(struct sweep *sweep, const struct candidate *candidate, uint64_t rate)
{
    json_t *settings = json_copy(json_find(candidate->description, "settings"));
    if (sweep->rank == &metric_rate)
        json_object_set_new(
            settings, "sender.rate",
            json_string(rate == UNLIMITED ? "unlimited" : format_exact_rate(rate).text));
    if (sweep->rank == &metric_rate && rate == UNLIMITED)
        json_object_set_new(settings, "sender.burst", json_string("0"));
    char *text = json_dumps(settings, JSON_COMPACT);
    json_t *id = json_sprintf("%zu %s", json_array_size(candidate->trials) + 1, text);
    json_t *run = journal_find(&sweep->journal, json_string_value(id));
    int status = 0;
    if (run == NULL) {
        run = run_once(&sweep->plan, settings);
        json_object_set(run, "id", id);
        json_object_set_new(run, "date", json_string(provenance_date()));
        status = journal_add(&sweep->journal, run, &sweep->error);
        if (interrupt_count() == 0)
            announce(sweep, candidate, rate, run);
    }
    if (interrupt_count() > 0)
        status = error_set(&sweep->error, -EINTR, "interrupted");
    else if (sweep->plan.hosts->loss.code != 0)
        status = error_set(&sweep->error, -EPIPE, "%s", sweep->plan.hosts->loss.text);
    free(text);
    json_decref(id);
    json_decref(settings);
    return status == 0 ? run : NULL;
}

static const struct requirement *first_miss(const struct run_plan *plan, const json_t *run,
                                            bool uses_throughput)
{
    for (const struct requirement *one = plan->requirements;
         one < plan->requirements + plan->requirement_count; one++)
        if ((uses_throughput || !one->is_floor || !metric_is_better_high(one->metric)) &&
            !requirement_is_met(one, json_find(run, "figures")))
            return one;
    return NULL;
}

const struct requirement *trial_miss(const struct sweep *sweep, const json_t *trial)
{
    return first_miss(&sweep->plan, trial, true);
}

/* A lower rate cannot mend a floor on the throughput, so that is judged only at the end. */
static bool holds(const struct sweep *sweep, const json_t *run)
{
    return strcmp(json_find_text(run, "bottleneck"), "rate") == 0 &&
           first_miss(&sweep->plan, run, false) == NULL;
}

/* With three digits or so, in binary units, to read well in a file. */
static uint64_t round_rate(double rate)
{
    uint64_t unit = rate >= 128 * MIB ? MIB : rate >= 128 * KIB ? KIB : 1;
    return max_u64((uint64_t)rate / unit * unit, 1);
}

/* Bisects below the unpaced throughput. Where no rate holds, the slowest run shows why. */
static json_t *find_max_rate(struct sweep *sweep, const struct candidate *candidate)
{
    json_t *run = recall_or_run(sweep, candidate, UNLIMITED);
    const json_t *unpaced = run;
    json_t *best = NULL;
    double ceiling = json_find_number(run, "figures.bytes_per_second");
    uint64_t low = 0;
    uint64_t high = round_rate(ceiling);
    for (uint64_t rate = high; is_ok(run) && rate > low;
         rate = round_rate((double)(low + high) / 2)) {
        if ((double)(high - low) <= RATE_PRECISION * (double)high ||
            (double)high <= ceiling / RATE_RANGE)
            break;
        run = recall_or_run(sweep, candidate, rate);
        if (holds(sweep, run)) {
            best = run;
            low = rate;
        } else {
            high = rate;
        }
        if (high == 1)
            break;
    }
    if (!is_ok(run))
        return json_incref(run);
    json_t *trial = json_deep_copy(best != NULL ? best : run);
    json_object_set_new(json_find(trial, "figures"), metric_rate.column,
                        best != NULL ? json_count(low) : json_null());
    json_object_set(trial, "bottleneck", json_find(unpaced, "bottleneck"));
    return trial;
}

int trial_make(struct sweep *sweep, struct candidate *candidate)
{
    json_t *trial = sweep->rank == &metric_rate
                        ? find_max_rate(sweep, candidate)
                        : json_incref(recall_or_run(sweep, candidate, UNLIMITED));
    return json_array_append_new(candidate->trials, trial) < 0 ? error_code(&sweep->error) : 0;
}
