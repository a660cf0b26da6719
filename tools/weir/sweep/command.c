#include "weir/sweep/command.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/diag.h"
#include "conf/options.h"
#include "weir/report/progress.h"
#include "weir/report/report.h"
#include "weir/run/destination.h"
#include "weir/run/run.h"
#include "weir/sweep/standings.h"

#define QUICK_DURATION_NS (2 * SECOND)

static const char usage[] =
    "Usage: weir sweep [FILE]... [OPTION]...\n"
    "Runs the pipeline with many settings, ranks them, and saves the best as a file.\n\n"
    "      --vary KEY=a,b,c    try each value, with each of those of other keys\n"
    "      --strategies        try every ack timing and forwarding strategy\n"
    "      --max-rate          find the highest sender.rate that meets the requirements\n"
    "      --budget N          search with N points instead of trying them all\n"
    "      --repeats N         measure each point this often, in shuffled order (3)\n"
    "      --seed N            of the shuffle and the search (1)\n"
    "      --rank FIGURE       what to rank by, such as p99 or cpu (throughput)\n"
    "      --output DIR        the folder for results; the same command resumes in it\n" PLAN_USAGE
    "      --help-keys         list every key with its default\n\n"
    "Example:\n  weir sweep --vary sender_to_broker.message_size=64KiB,1MiB --output sizes\n\n"
    "Exit status: 0 there is a winner, 1 there is none, 2 bad usage or configuration.\n";

enum {
    FLAG_VARY = FLAG_AFTER_PLAN,
    FLAG_STRATEGIES,
    FLAG_MAX_RATE,
    FLAG_BUDGET,
    FLAG_REPEATS,
    FLAG_SEED,
    FLAG_RANK,
    FLAG_OUTPUT,
};

struct request {
    struct sweep sweep;
    const char *folder;
    bool is_quick; /* runs are short, unless the user says how long */
    bool finds_rate;
};

static int take_flag(struct request *request, int flag, const char *value, struct error *err)
{
    struct sweep *sweep = &request->sweep;
    switch (flag) {
    case FLAG_VARY:
        return space_add_axis(sweep->space, value, err);
    case FLAG_STRATEGIES:
        request->is_quick = true;
        return space_add_strategies(sweep->space, err);
    case FLAG_MAX_RATE:
        request->is_quick = request->finds_rate = true;
        return 0;
    case FLAG_BUDGET:
        return flags_count("--budget", value, 1, POINTS_MAX, &sweep->budget, err);
    case FLAG_REPEATS:
        return flags_count("--repeats", value, 1, REPEATS_MAX, &sweep->repeats, err);
    case FLAG_SEED:
        return flags_count("--seed", value, 0, UINT32_MAX, &sweep->seed, err);
    case FLAG_RANK:
        return metric_find(&sweep->rank, value, err) < 0 ? error_prefix(err, "--rank") : 0;
    case FLAG_OUTPUT:
        request->folder = value;
        return 0;
    default:
        return plan_take_flag(&sweep->plan, flag, value, err);
    }
}

static bool varies(const struct sweep *sweep, const char *key)
{
    JSON_EACH(axis, sweep->space)
        if (strcmp(json_find_text(axis, "title"), key) == 0)
            return true;
    return false;
}

static bool has_length(const struct sweep *sweep)
{
    static const char *const keys[] = { "pipeline.total_data_bytes", "sender.duration",
                                        "sender.input" };
    const struct conf *conf = &sweep->plan.conf;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (varies(sweep, keys[i]))
            return true;
    return sweep->plan.duration_ns != 0 || conf_is_set(conf, keys[0]) ||
           conf->sender.duration_ns != FOREVER || !conf_generates(&conf->sender);
}

static int finish_request(struct request *request, struct error *err)
{
    struct sweep *sweep = &request->sweep;
    if (json_array_size(sweep->space) == 0 && !request->finds_rate)
        return error_set(err, -EINVAL,
                         "there is nothing to try; give --vary, --strategies or --max-rate");
    if (space_size(sweep->space) > POINTS_MAX && sweep->budget == 0)
        return error_set(
            err, -E2BIG,
            "the grid has %.0f points, above the limit of %d; vary less, or give --budget",
            space_size(sweep->space), POINTS_MAX);
    if (request->finds_rate && (sweep->rank != NULL || varies(sweep, "sender.rate")))
        return error_set(err, -EINVAL,
                         "--max-rate chooses sender.rate and ranks by it; leave out %s",
                         sweep->rank != NULL ? "--rank" : "--vary sender.rate");
    if (sweep->rank == NULL)
        sweep->rank = request->finds_rate ? &metric_rate : metric_named("throughput");
    if (request->is_quick && !has_length(sweep))
        sweep->plan.duration_ns = QUICK_DURATION_NS;
    return 0;
}

/* Not the hosts' names, since a scheduler may give others to the job that resumes. */
static json_t *identify_layout(const struct run_plan *plan)
{
    struct layout layout;
    struct error at_each_run;
    json_t *parts = json_array();
    layout_make(&layout, &plan->wish, plan->crew, &at_each_run);
    for (size_t i = 0; i < layout.count; i++)
        json_array_append_new(parts, json_sprintf("%s %zu", role_defs[layout.parts[i].role].name,
                                                  layout.parts[i].host));
    layout_destroy(&layout);
    return json_pack("{so ss}", "daemons", parts, "interfaces", plan->crew->interfaces);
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
    return json_pack("{ss so so so sO so}", "version", WEIR_VERSION, "settings", settings,
                     "duration_ns", json_count(plan->duration_ns), "warmup_ns",
                     json_count(plan->warmup_ns), "axes", sweep->space, "layout",
                     identify_layout(plan));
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
    conf_copy(&conf, &plan->conf);
    json_object_foreach(json_find(result, "best"), key, value) {
        int status = conf_set(&conf, key, json_string_value(value), "--vary", &err);
        ASSERT(status == 0);
    }
    FILE *out = open_memstream(&text, &size);
    ASSERT(out != NULL);
    fprintf(out, "# The best of a sweep, by %s.\n", json_find_text(result, "ranked_by"));
    conf_print(&conf, false, out);
    fclose(out);
    conf_destroy(&conf);
    json_t *file = json_string_nocheck(text);
    free(text);
    return file;
}

static int publish(const struct sweep *sweep, const json_t *result, struct error *err)
{
    struct destination text = { "the report", sweep_print_text, stdout, NO_HOST };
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
    json_t *result = standings_to_json(sweep, is_complete);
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

static int open_and_sweep(struct crew *crew, void *context)
{
    struct request *request = context;
    struct sweep *sweep = &request->sweep;
    sweep->plan.crew = crew;
    char name[64];
    struct tm local;
    struct error err;
    time_t now = time(NULL);
    size_t length =
        strftime(name, sizeof(name), "weir-sweep-%Y%m%d-%H%M%S", localtime_r(&now, &local));
    for (unsigned i = 2; access(name, F_OK) == 0; i++)
        text_format(name + length, sizeof(name) - length, "-%u", i);
    json_t *identity = identify(sweep);
    int status = journal_open(&sweep->journal, request->folder != NULL ? request->folder : name,
                              identity, &err) < 0
                     ? error_report(&err, EXIT_USAGE)
                     : sweep_and_report(sweep);
    json_decref(identity);
    journal_close(&sweep->journal);
    return status;
}

static int parse_and_sweep(struct request *request, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "vary", required_argument, NULL, FLAG_VARY },
        { "strategies", no_argument, NULL, FLAG_STRATEGIES },
        { "max-rate", no_argument, NULL, FLAG_MAX_RATE },
        { "budget", required_argument, NULL, FLAG_BUDGET },
        { "repeats", required_argument, NULL, FLAG_REPEATS },
        { "seed", required_argument, NULL, FLAG_SEED },
        { "rank", required_argument, NULL, FLAG_RANK },
        { "output", required_argument, NULL, FLAG_OUTPUT },
        PLAN_FLAGS,
    };
    struct error err;
    for (int flag = 0; (flag = getopt_long(argc, argv, PLAN_SHORT_FLAGS, flags, NULL)) != -1;) {
        if (flag < FLAG_VARY && !plan_has_flag(flag))
            return flags_finish(flag, argv, usage);
        if (take_flag(request, flag, optarg, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    if (plan_take_rest(&request->sweep.plan, argc, argv, &err) < 0 ||
        finish_request(request, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    return muster_run(&request->sweep.plan.muster, &request->sweep.plan.conf, open_and_sweep,
                      request);
}

int sweep_command(int argc, char *argv[])
{
    struct request request = { .sweep = { .space = json_array(), .repeats = 3, .seed = 1 } };
    plan_init(&request.sweep.plan);
    int status = parse_and_sweep(&request, argc, argv);
    search_destroy(&request.sweep);
    plan_destroy(&request.sweep.plan);
    json_decref(request.sweep.space);
    return status;
}
