#include "weir/run/command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "daemon/allocate.h"
#include "payload/output.h"
#include "weir/report/progress.h"
#include "weir/report/report.h"
#include "weir/run/destination.h"
#include "weir/run/result.h"
#include "weir/run/run.h"

static const char usage[] =
    "Usage: weir run [FILE]... [OPTION]...\n"
    "Starts brokers, receivers and senders, here or on a cluster, moves data, and reports.\n"
    "A FILE is Weir's own, or the YAML of the Mochi benchmark or of sai3-bench.\n"
    "With workload.mix set, it runs that mix of operations on objects instead.\n\n" PLAN_USAGE
    "      --json OUT          also write the result as JSON; \"-\" is standard output\n"
    "      --tsv OUT           the same as one row of a table\n"
    "      --series OUT        a table of the bytes in each second\n"
    "      --html OUT          a page with plots\n"
    "      --export-mode MODE  those files for the whole run (merged), each host (separate), or "
    "both\n"
    "      --keep              keep the run's log, a new folder in broker.log_dir\n"
    "      --help-keys         list every key with its default\n\n"
    "Example:\n  weir run -s sender.rate=200MiB/s --duration 5s --require 'p99<=50ms'\n"
    "  weir run -s workload.mix=put:30,get:40,list:5,stat:20,delete:5\n\n"
    "Exit status: 0 done, 1 failed or missed a requirement, 2 bad usage or configuration.\n";

enum {
    FLAG_JSON = FLAG_AFTER_PLAN,
    FLAG_TSV,
    FLAG_SERIES,
    FLAG_HTML,
    FLAG_KEEP,
    FLAG_EXPORT_MODE,
};

#define FORMAT_COUNT (FLAG_HTML - FLAG_JSON + 1)

struct request {
    struct run_plan plan;
    struct conf conf;
    struct destination formats[FORMAT_COUNT];
    bool exports_merged;
    bool exports_separate;
};

static int check_requirements(const json_t *result)
{
    int status = EXIT_SUCCESS;
    JSON_EACH(requirement, json_find(result, "requirements")) {
        if (json_is_true(json_find(requirement, "is_met")))
            continue;
        const char *measured = json_find_text(requirement, "measured");
        diag_error("the run does not meet %s: it measured %s", json_find_text(requirement, "text"),
                   strcmp(measured, "-") != 0 ? measured : "no such figure");
        status = EXIT_FAILURE;
    }
    return status;
}

static int write_all(struct destination *destinations, size_t count, const json_t *result)
{
    int status = EXIT_SUCCESS;
    struct error err;
    for (struct destination *one = destinations; one < destinations + count; one++) {
        const json_t *host = json_array_get(json_find(result, "hosts"), one->host);
        json_t *own = host != NULL ? result_of_host(result, host) : NULL;
        if (destination_write(one, own != NULL ? own : result, &err) < 0)
            status = error_report(&err, EXIT_FAILURE);
        json_decref(own);
    }
    return status;
}

static int run_and_report(struct request *request, struct destination *destinations, size_t count)
{
    struct run_plan *plan = &request->plan;
    json_t *result = NULL;
    struct error err;
    if (destinations_open(destinations, count, plan, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    struct destination text = destination_for_text(report_print_text, destinations, count);
    if (is_standard_output(output_path(&request->conf)))
        text.file = stderr;

    plan->on_progress = isatty(STDERR_FILENO)     ? progress_show
                        : plan->hosts->is_cluster ? progress_log
                                                  : NULL;
    int status = run_pipeline(plan, &request->conf, &result);
    if (status != EXIT_SUCCESS)
        diag_error("%s", json_find_text(result, "error"));
    else if (destination_write(&text, result, &err) < 0)
        status = error_report(&err, EXIT_FAILURE);
    else
        status = check_requirements(result);
    if (write_all(destinations, count, result) != EXIT_SUCCESS)
        status = EXIT_FAILURE;
    json_decref(result);
    return status;
}

static int lead(struct hosts *hosts, void *context)
{
    struct request *request = context;
    struct destination *destinations =
        allocate(FORMAT_COUNT * (hosts->count + 1), sizeof(*destinations));
    size_t count = 0;
    request->plan.hosts = hosts;
    for (const struct destination *format = request->formats;
         format < request->formats + FORMAT_COUNT; format++) {
        if (format->path[0] == '\0')
            continue;
        if (request->exports_merged)
            destinations[count++] = *format;
        for (size_t i = 0; request->exports_separate && i < hosts->count; i++)
            destinations[count++] = destination_for_host(format, hosts, i);
    }
    int status = run_and_report(request, destinations, count);
    free(destinations);
    return status;
}

static int take_export_mode(struct request *request, const char *mode, struct error *err)
{
    request->exports_merged = strcmp(mode, "merged") == 0 || strcmp(mode, "both") == 0;
    request->exports_separate = strcmp(mode, "separate") == 0 || strcmp(mode, "both") == 0;
    return request->exports_merged || request->exports_separate
               ? 0
               : error_set(err, -EINVAL, "--export-mode: give merged, separate or both");
}

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct request *request = context;
    switch (flag) {
    case FLAG_JSON:
    case FLAG_TSV:
    case FLAG_SERIES:
    case FLAG_HTML:
        return destination_name(&request->formats[flag - FLAG_JSON], value, err);
    case FLAG_KEEP:
        request->plan.keeps_log = true;
        return 0;
    case FLAG_EXPORT_MODE:
        return take_export_mode(request, value, err);
    default:
        return plan_take_flag(&request->plan, flag, value, err);
    }
}

static int check_and_discover(struct request *request)
{
    struct error err;
    for (size_t i = 0; request->exports_separate && i < FORMAT_COUNT; i++)
        if (is_standard_output(request->formats[i].path))
            return flags_mistake(
                "each host's result needs a file of its own, and not standard output");
    int status = plan_make_conf(&request->plan, NULL, &request->conf, &err) < 0
                     ? error_report(&err, EXIT_USAGE)
                     : discovery_run(&request->plan.discovery, &request->conf, lead, request);
    conf_destroy(&request->conf);
    return status;
}

int run_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "json", required_argument, NULL, FLAG_JSON },
        { "tsv", required_argument, NULL, FLAG_TSV },
        { "series", required_argument, NULL, FLAG_SERIES },
        { "html", required_argument, NULL, FLAG_HTML },
        { "keep", no_argument, NULL, FLAG_KEEP },
        { "export-mode", required_argument, NULL, FLAG_EXPORT_MODE },
        PLAN_FLAGS,
    };
    struct request request = { .formats = { { .print = report_print_json, .host = NO_HOST },
                                            { .print = report_print_tsv, .host = NO_HOST },
                                            { .print = report_print_series, .host = NO_HOST },
                                            { .print = report_print_page, .host = NO_HOST } },
                               .exports_merged = true };
    plan_init(&request.plan);
    int status = command_parse(&(struct syntax){ usage, flags, take_flag }, &request, argc, argv);
    if (status == COMMAND_GOES_ON)
        status = check_and_discover(&request);
    plan_destroy(&request.plan);
    return status;
}
