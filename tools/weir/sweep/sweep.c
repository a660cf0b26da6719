/* A sweep from its folder to its reports. */
#include "weir/sweep/sweep.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/stream_record.h"
#include "conf/options.h"
#include "weir/common/provenance.h"
#include "weir/report/progress.h"
#include "weir/report/report.h"
#include "weir/run/destination.h"
#include "weir/run/period.h"
#include "weir/sweep/results.h"

/* Where they are varied, the most that the brokers allow stand for all. */
static void lay_out(const struct sweep *sweep, struct layout *layout)
{
    const struct run_plan *plan = &sweep->plan;
    struct error at_each_run;
    json_t *keys = space_keys(sweep->space);
    bool is_varied = false;
    JSON_EACH(key, keys)
        is_varied |= strcmp(json_string_value(key), "cluster.replicas") == 0;
    json_decref(keys);
    size_t replicas = is_varied ? REPLICAS_WANTED_MAX : replicas_asked(&plan->conf);
    while (layout_make(layout, &plan->wanted, replicas, plan->hosts, &at_each_run) < 0 &&
           is_varied && --replicas > 0)
        layout_destroy(layout);
}

/* Not the hosts' names, since a scheduler may give others to the job that resumes. */
static json_t *identify_layout(const struct sweep *sweep)
{
    struct layout layout;
    json_t *parts = json_array();
    lay_out(sweep, &layout);
    for (size_t i = 0; i < layout.count; i++)
        json_array_append_new(parts,
                              json_sprintf("%s %zu", role_defs[layout.instances[i].role].name,
                                           layout.instances[i].host));
    layout_destroy(&layout);
    return json_pack("{so ss}", "daemons", parts, "interfaces", sweep->plan.hosts->interfaces);
}

/* All that would make a run in the journal a different measurement. */
static json_t *identify(const struct sweep *sweep)
{
    const struct run_plan *plan = &sweep->plan;
    json_t *settings = json_object();
    for (size_t i = 0; i < option_count; i++)
        if (plan->conf.settings[i].origin != NULL)
            json_object_set_new(settings, options[i].name,
                                json_string(plan->conf.settings[i].text));
    return json_pack("{ss so so so so sO so}", "version", WEIR_VERSION, "build", provenance_build(),
                     "settings", settings, "duration_ns", json_count(plan->duration_ns),
                     "warmup_ns", json_count(plan->warmup_ns), "axes", sweep->space, "layout",
                     identify_layout(sweep));
}

static void print_string(const json_t *text, FILE *out)
{
    fputs(json_string_value(text), out);
}

/* The user's keys and the winner's. How long the sweep's runs were is no part of it. */
static json_t *best_file(const struct run_plan *plan, const json_t *result)
{
    struct conf conf;
    struct error err;
    const char *key = NULL;
    const json_t *value = NULL;
    char *text = NULL;
    size_t size = 0;
    if (json_is_null(json_find(result, "best")))
        return NULL;
    if (conf_copy(&conf, &plan->conf, &err) < 0)
        exit(error_report(&err, EXIT_FAILURE));
    json_object_foreach(json_find(result, "best"), key, value) {
        int status = conf_set(&conf, key, json_string_value(value), "--vary", &err);
        ASSERT(status == 0);
    }
    FILE *out = open_memstream(&text, &size);
    ASSERT(out != NULL);
    fprintf(out, "# The best of a sweep, by %s.\n", json_find_text(result, "ranked_by"));
    JSON_EACH(requirement, json_find(result, "requirements"))
        fprintf(out, "# It met %s.\n", json_string_value(requirement));
    const char *risk = results_risk(json_array_get(json_find(result, "points"), 0));
    if (risk != NULL)
        fprintf(out, "# %s\n", risk);
    conf_print(&conf, false, out);
    fclose(out);
    conf_destroy(&conf);
    json_t *file = json_string_nocheck(text);
    free(text);
    return file;
}

static int publish(const struct sweep *sweep, const json_t *result, struct error *err)
{
    struct destination text = destination_for_text(sweep_print_text, NULL, 0);
    const struct journal *journal = &sweep->journal;
    json_t *best = best_file(&sweep->plan, result);
    bool has_failed = journal_save(journal, JOURNAL_JSON, report_print_json, result, err) < 0 ||
                      journal_save(journal, JOURNAL_TSV, sweep_print_tsv, result, err) < 0 ||
                      journal_save(journal, JOURNAL_PAGE, sweep_print_page, result, err) < 0 ||
                      journal_save(journal, JOURNAL_BEST, print_string, best, err) < 0;
    if (destination_write(&text, result, err) == 0 && !has_failed)
        diag_info("%s holds %s" JOURNAL_PAGE ", " JOURNAL_TSV " and " JOURNAL_JSON, journal->folder,
                  best != NULL ? JOURNAL_BEST ", " : "");
    else
        has_failed = true;
    json_decref(best);
    return has_failed ? error_code(err) : 0;
}

static int sweep_and_report(struct sweep *sweep)
{
    struct error err;
    sweep->plan.is_quiet = true;
    sweep->plan.on_progress = isatty(STDERR_FILENO) ? progress_show : NULL;
    if (json_object_size(sweep->journal.runs) > 0)
        diag_info("resuming after %zu runs", json_object_size(sweep->journal.runs));
    bool is_complete = search_run(sweep, trial_make) == 0;
    json_t *result = results_to_json(sweep, is_complete);
    const char *first = json_find_text(json_array_get(json_find(result, "points"), 0), "status");
    int status = json_is_true(json_find(result, "ok"))          ? EXIT_SUCCESS
                 : is_complete && strcmp(first, "skipped") == 0 ? EXIT_USAGE
                                                                : EXIT_FAILURE;
    if (publish(sweep, result, &err) < 0)
        status = error_report(&err, EXIT_FAILURE);
    if (!is_complete)
        diag_error("%s; to go on, repeat the command with --output %s", sweep->error.text,
                   sweep->journal.folder);
    json_decref(result);
    return status;
}

static const char *name_new_folder(char *name, size_t size)
{
    struct tm local;
    time_t now = time(NULL);
    size_t length = strftime(name, size, "weir-sweep-%Y%m%d-%H%M%S", localtime_r(&now, &local));
    for (unsigned i = 2; access(name, F_OK) == 0; i++)
        text_format(name + length, size - length, "-%u", i);
    return name;
}

int sweep_run(struct sweep *sweep, const char *folder)
{
    char name[64];
    struct error err;
    json_t *identity = identify(sweep);
    if (folder == NULL)
        folder = name_new_folder(name, sizeof(name));
    int status = journal_open(&sweep->journal, folder, identity, &err) < 0
                     ? error_report(&err, EXIT_USAGE)
                     : sweep_and_report(sweep);
    json_decref(identity);
    journal_close(&sweep->journal);
    return status;
}
