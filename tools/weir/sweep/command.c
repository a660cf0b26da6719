#include "weir/sweep/command.h"

#include <string.h>

#include "conf/mochi.h"
#include "conf/workload.h"
#include "weir/sweep/sweep.h"
#include "weir/sweep/template.h"

#define QUICK_DURATION_NS (2 * SECOND)

static const char usage[] =
    "Usage: weir sweep [FILE]... [OPTION]...\n"
    "Runs the pipeline with many settings, ranks them, and saves the best as a file.\n"
    "A FILE may be a search template of the Mochi benchmark.\n\n"
    "      --vary KEY=a,b,c    try each value, with each of those of other keys\n"
    "      --strategies        try every ack timing and forwarding strategy\n"
    "      --max-rate          find the highest sender.rate that meets the requirements\n"
    "      --budget N          search with N points instead of trying them all\n"
    "      --repeats N         measure each point this often, in shuffled order (3)\n"
    "      --seed N            of the shuffle and the search (1)\n"
    "      --rank-by FIGURE    what to rank by, such as p99 or cpu (throughput; for a mix, ops)\n"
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
    json_t *searched; /* by templates */
    const char *folder;
    bool is_quick; /* runs are short, unless the user says how long */
    bool finds_rate;
};

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct request *request = context;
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
        return metric_find(&sweep->rank, value, err) < 0 ? error_prefix(err, "--rank-by") : 0;
    case FLAG_OUTPUT:
        request->folder = value;
        return 0;
    default:
        if ((flag == FLAG_OPERAND || flag == 'c') && mochi_is_named(value)) {
            json_array_append_new(sweep->plan.files, json_string_nocheck(value));
            return template_load(&sweep->plan.conf, request->searched, value, err);
        }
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
                                        "sender.input", "workload.duration",
                                        "workload.operations" };
    const struct conf *conf = &sweep->plan.conf;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (varies(sweep, keys[i]))
            return true;
    return sweep->plan.duration_ns != 0 || conf_is_set(conf, "workload.duration") ||
           conf_is_set(conf, "workload.operations") || conf_is_set(conf, keys[0]) ||
           conf->sender.duration_ns != FOREVER || !conf_generates(&conf->sender);
}

static int finish_request(struct request *request, struct error *err)
{
    struct sweep *sweep = &request->sweep;
    if (template_add_axes(sweep->space, request->searched, &sweep->plan.conf, err) < 0)
        return error_code(err);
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
                         sweep->rank != NULL ? "--rank-by" : "--vary sender.rate");
    sweep->is_of_mixes = conf_has_mix(&sweep->plan.conf) || varies(sweep, "workload.mix");
    if (sweep->is_of_mixes && request->finds_rate)
        return error_set(err, -EINVAL, "a mix has no rate to find; vary workload.concurrency");
    if (sweep->rank == NULL)
        sweep->rank = request->finds_rate ? &metric_rate
                                          : metric_named(sweep->is_of_mixes ? "ops" : "throughput");
    if (request->is_quick && !has_length(sweep))
        sweep->plan.duration_ns = QUICK_DURATION_NS;
    return 0;
}

static int lead(struct hosts *hosts, void *context)
{
    struct request *request = context;
    request->sweep.plan.hosts = hosts;
    return sweep_run(&request->sweep, request->folder);
}

static int check_and_discover(struct request *request)
{
    struct run_plan *plan = &request->sweep.plan;
    struct error err;
    if (finish_request(request, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    return discovery_run(&plan->discovery, &plan->conf, lead, request);
}

int sweep_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "vary", required_argument, NULL, FLAG_VARY },
        { "strategies", no_argument, NULL, FLAG_STRATEGIES },
        { "max-rate", no_argument, NULL, FLAG_MAX_RATE },
        { "budget", required_argument, NULL, FLAG_BUDGET },
        { "repeats", required_argument, NULL, FLAG_REPEATS },
        { "seed", required_argument, NULL, FLAG_SEED },
        { "rank-by", required_argument, NULL, FLAG_RANK },
        { "output", required_argument, NULL, FLAG_OUTPUT },
        PLAN_FLAGS,
    };
    struct request request = { .sweep = { .space = json_array(), .repeats = 3, .seed = 1 },
                               .searched = json_object() };
    plan_init(&request.sweep.plan);
    int status = command_parse(&(struct syntax){ usage, flags, take_flag }, &request, argc, argv);
    if (status == COMMAND_GOES_ON)
        status = check_and_discover(&request);
    search_destroy(&request.sweep);
    plan_destroy(&request.sweep.plan);
    json_decref(request.sweep.space);
    json_decref(request.searched);
    return status;
}
