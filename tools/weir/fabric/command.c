#include "weir/fabric/command.h"

#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "weir/fabric/inspection.h"
#include "weir/report/report.h"
#include "weir/run/destination.h"

static const char usage[] =
    "Usage: weir fabric [FILE]... [OPTION]...\n"
    "Checks and times the collectives across a cluster, measures every pair of hosts, and names\n"
    "a slow host or link. Of the configuration it takes the transport, the key and the "
    "timeouts.\n\n"
    "  -s, --set KEY=VALUE     set one key; a later file or -s wins\n" MUSTER_USAGE
    "      --duration TIME     of each measurement (100ms)\n"
    "      --size SIZE         of the large collectives (1MiB)\n"
    "      --json OUT          also write the result as JSON; \"-\" is standard output\n"
    "      --html OUT          a page with heat maps\n\n"
    "Example:\n  srun -N 8 weir fabric --ranks -s pipeline.network_protocol=ofi --html "
    "fabric.html\n\n"
    "Exit status: 0 all is well, 1 something is slow or failed, 2 bad usage or configuration.\n";

enum {
    FLAG_JSON = FLAG_AFTER_PLAN,
    FLAG_HTML,
    FLAG_SIZE,
};

struct request {
    struct run_plan plan;
    uint64_t large_bytes;
    struct destination destinations[2];
    size_t destination_count;
};

static int lead(struct crew *crew, void *context)
{
    struct request *request = context;
    struct destination text = { "the report", fabric_print_text, stdout, NO_HOST };
    struct error err;
    if (crew->count < 2 || crew->count > FABRIC_HOSTS_MAX)
        return flags_mistake("a fabric has 2 to %d hosts; give --hosts, --hosts-file or --ranks",
                             FABRIC_HOSTS_MAX);
    if (destinations_open(request->destinations, request->destination_count, &request->plan, &err) <
        0)
        return error_report(&err, EXIT_USAGE);
    for (size_t i = 0; i < request->destination_count; i++)
        text.file = request->destinations[i].file == stdout ? stderr : text.file;
    json_t *result = NULL;
    int status = inspect_fabric(crew, &request->plan.conf, request->large_bytes,
                                request->plan.duration_ns, &result);
    if (json_find(result, "error") != NULL)
        diag_error("%s", json_find_text(result, "error"));
    else if (destination_write(&text, result, &err) < 0)
        status = error_report(&err, EXIT_FAILURE);
    for (size_t i = 0; i < request->destination_count; i++)
        if (destination_write(&request->destinations[i], result, &err) < 0)
            status = error_report(&err, EXIT_FAILURE);
    json_decref(result);
    return status;
}

static int take_flag(struct request *request, int flag, struct error *err)
{
    if (flag == FLAG_SIZE && parse_size(optarg, &request->large_bytes, err) < 0)
        return error_prefix(err, "--size");
    if (flag == FLAG_SIZE)
        return request->large_bytes <= GIB ? 0
                                           : error_set(err, -ERANGE, "--size: give at most 1GiB");
    if (flag != FLAG_JSON && flag != FLAG_HTML)
        return plan_take_flag(&request->plan, flag, optarg, err);
    if (request->destination_count == COUNT_OF(request->destinations))
        return error_set(err, -E2BIG, "give --json and --html once each");
    struct destination *destination = &request->destinations[request->destination_count++];
    destination->print = flag == FLAG_JSON ? report_print_json : fabric_print_page;
    return destination_name(destination, optarg, err);
}

static int parse_and_inspect(struct request *request, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "conf", required_argument, NULL, 'c' },
        { "set", required_argument, NULL, 's' },
        { "duration", required_argument, NULL, FLAG_DURATION },
        { "size", required_argument, NULL, FLAG_SIZE },
        { "json", required_argument, NULL, FLAG_JSON },
        { "html", required_argument, NULL, FLAG_HTML },
        MUSTER_FLAGS,
        COMMON_FLAGS,
    };
    struct error err;
    for (int flag = 0; (flag = getopt_long(argc, argv, PLAN_SHORT_FLAGS, flags, NULL)) != -1;) {
        if (flag < FLAG_JSON && !plan_has_flag(flag))
            return flags_finish(flag, argv, usage);
        if (take_flag(request, flag, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    if (plan_take_rest(&request->plan, argc, argv, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    return muster_run(&request->plan.muster, &request->plan.conf, lead, request);
}

int fabric_command(int argc, char *argv[])
{
    struct request request = { .large_bytes = MIB };
    plan_init(&request.plan);
    request.plan.duration_ns = 100 * MILLISECOND;
    int status = parse_and_inspect(&request, argc, argv);
    plan_destroy(&request.plan);
    return status;
}
