#include "weir/run/command.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/diag.h"
#include "payload/output.h"
#include "weir/report/progress.h"
#include "weir/report/report.h"
#include "weir/run/destination.h"
#include "weir/run/run.h"

static const char usage[] =
    "Usage: weir run [FILE]... [OPTION]...\n"
    "Starts a broker, a receiver and a sender on this host, moves one stream, and reports.\n"
    "A FILE is Weir's own, or the Mochi benchmark's YAML.\n\n" PLAN_USAGE
    "      --json OUT          also write the result as JSON; \"-\" is standard output\n"
    "      --tsv OUT           the same as one row of a table\n"
    "      --series OUT        a table of the bytes in each second\n"
    "      --html OUT          a page with plots\n"
    "      --keep              keep the run's log, a new folder in broker.log_dir\n"
    "      --help-keys         list every key with its default\n\n"
    "Example:\n  weir run -s sender.rate=200MiB/s --duration 5s --require 'p99<=50ms'\n\n"
    "Exit status: 0 done, 1 failed or missed a requirement, 2 bad usage or configuration.\n";

enum {
    FLAG_JSON = FLAG_AFTER_PLAN,
    FLAG_TSV,
    FLAG_SERIES,
    FLAG_HTML,
    FLAG_KEEP,
};

#define FORMAT_COUNT (FLAG_HTML - FLAG_JSON + 1)

static int check_requirements(const json_t *result)
{
    int status = EXIT_SUCCESS;
    JSON_EACH(requirement, json_find(result, "requirements")) {
        if (json_is_true(json_find(requirement, "is_met")))
            continue;
        diag_error("the run does not meet %s: it measured %s", json_find_text(requirement, "text"),
                   json_find_text(requirement, "measured"));
        status = EXIT_FAILURE;
    }
    return status;
}

static int run_and_report(struct run_plan *plan, struct conf *conf,
                          struct destination destinations[FORMAT_COUNT])
{
    struct destination text = { .path = "the report", .print = report_print_text, .file = stdout };
    json_t *result = NULL;
    struct error err;
    if (destinations_open(destinations, FORMAT_COUNT, plan, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (destinations[i].file == stdout || is_standard_output(output_path(conf)))
            text.file = stderr;

    run_catch_signals();
    plan->on_progress = isatty(STDERR_FILENO) ? progress_show : NULL;
    int status = run_pipeline(plan, conf, &result);
    if (status != EXIT_SUCCESS)
        diag_error("%s", json_find_text(result, "error"));
    else if (destination_write(&text, result, &err) < 0)
        status = error_report(&err, EXIT_FAILURE);
    else
        status = check_requirements(result);
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (destinations[i].file != NULL && destination_write(&destinations[i], result, &err) < 0)
            status = error_report(&err, EXIT_FAILURE);
    json_decref(result);
    return status;
}

static int parse_and_run(struct run_plan *plan, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "json", required_argument, NULL, FLAG_JSON },
        { "tsv", required_argument, NULL, FLAG_TSV },
        { "series", required_argument, NULL, FLAG_SERIES },
        { "html", required_argument, NULL, FLAG_HTML },
        { "keep", no_argument, NULL, FLAG_KEEP },
        PLAN_FLAGS,
    };
    struct destination destinations[FORMAT_COUNT] = {
        { .print = report_print_json },
        { .print = report_print_tsv },
        { .print = report_print_series },
        { .print = report_print_page },
    };
    struct error err;
    for (int flag = 0; (flag = getopt_long(argc, argv, PLAN_SHORT_FLAGS, flags, NULL)) != -1;) {
        if (flag >= FLAG_JSON && flag <= FLAG_HTML)
            destinations[flag - FLAG_JSON].path = optarg;
        else if (flag == FLAG_KEEP)
            plan->keeps_log = true;
        else if (!plan_has_flag(flag))
            return flags_finish(flag, argv, usage);
        else if (plan_take_flag(plan, flag, optarg, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    if (plan_take_rest(plan, argc, argv, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    struct conf conf;
    int status = plan_make_conf(plan, NULL, &conf, &err) < 0
                     ? error_report(&err, EXIT_USAGE)
                     : run_and_report(plan, &conf, destinations);
    conf_destroy(&conf);
    return status;
}

int run_command(int argc, char *argv[])
{
    struct run_plan plan;
    plan_init(&plan);
    int status = parse_and_run(&plan, argc, argv);
    plan_destroy(&plan);
    return status;
}
