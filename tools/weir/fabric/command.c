#include "weir/fabric/command.h"

#include <stdlib.h>

#include "base/diag.h"
#include "weir/fabric/figures.h"
#include "weir/fabric/inspection.h"
#include "weir/report/report.h"
#include "weir/run/destination.h"

static const char usage[] =
    "Usage: weir fabric [FILE]... [OPTION]...\n"
    "Checks and times the collectives across a cluster, measures every pair of hosts, and names\n"
    "a slow host or link. Of the configuration it takes the transport, the key and the "
    "timeouts.\n\n"
    "  -c, --conf FILE         the same as FILE\n"
    "  -s, --set KEY=VALUE     set one key; a later file or -s wins\n" DISCOVERY_USAGE
    "      --duration TIME     of each measurement (100ms)\n"
    "      --size SIZE         of the large collectives (1MiB)\n"
    "      --own-collectives   leave out those of libfabric's provider\n"
    "      --require TEST      such as 'bandwidth>=5GiB/s' or 'latency<=10us' of the worst link,\n"
    "                          or 'allreduce<=2ms', 'allreduce.short<=50us', "
    "'provider.barrier<1ms'\n"
    "      --json OUT          also write the result as JSON; \"-\" is standard output\n"
    "      --html OUT          a page with heat maps\n\n"
    "Example:\n  srun -N 8 weir fabric --ranks -s pipeline.network_protocol=ofi --html "
    "fabric.html\n\n"
    "Exit status: 0 all is well, 1 something is slow, failed or missed a requirement,\n"
    "2 bad usage or configuration.\n";

enum {
    FLAG_JSON = FLAG_AFTER_PLAN,
    FLAG_HTML,
    FLAG_SIZE,
    FLAG_OWN_COLLECTIVES,
};

struct request {
    struct run_plan plan;
    struct inspection_options options;
    struct destination destinations[2];
    size_t destination_count;
};

static void report_faults(const json_t *result)
{
    if (json_find(result, "provider.error") != NULL)
        diag_error("%s; --own-collectives leaves the provider's out",
                   json_find_text(result, "provider.error"));
    JSON_EACH(requirement, json_find(result, "requirements"))
        if (!json_is_true(json_find(requirement, "is_met")))
            diag_error("the fabric does not meet %s: it measured %s",
                       json_find_text(requirement, "text"),
                       json_find_text(requirement, "measured"));
}

static int lead(struct hosts *hosts, void *context)
{
    struct request *request = context;
    struct error err;
    if (hosts->count < 2 || hosts->count > FABRIC_HOSTS_MAX)
        return flags_mistake("a fabric has 2 to %d hosts; give --hosts, --hosts-file or --ranks",
                             FABRIC_HOSTS_MAX);
    if (destinations_open(request->destinations, request->destination_count, &request->plan, &err) <
        0)
        return error_report(&err, EXIT_USAGE);
    struct destination text =
        destination_for_text(fabric_print_text, request->destinations, request->destination_count);
    json_t *result = NULL;
    int status = inspect_fabric(hosts, &request->plan, &request->options, &result);
    if (json_find(result, "error") != NULL)
        diag_error("%s", json_find_text(result, "error"));
    else if (destination_write(&text, result, &err) < 0)
        status = error_report(&err, EXIT_FAILURE);
    for (size_t i = 0; i < request->destination_count; i++)
        if (destination_write(&request->destinations[i], result, &err) < 0)
            status = error_report(&err, EXIT_FAILURE);
    report_faults(result);
    json_decref(result);
    return status;
}

static int add_destination(struct request *request, void (*print)(const json_t *result, FILE *out),
                           const char *path, struct error *err)
{
    if (request->destination_count == COUNT_OF(request->destinations))
        return error_set(err, -E2BIG, "give --json and --html once each");
    struct destination *destination = &request->destinations[request->destination_count++];
    destination->print = print;
    return destination_name(destination, path, err);
}

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct request *request = context;
    switch (flag) {
    case FLAG_JSON:
        return add_destination(request, report_print_json, value, err);
    case FLAG_HTML:
        return add_destination(request, fabric_print_page, value, err);
    case FLAG_SIZE:
        if (parse_size(value, &request->options.large_bytes, err) < 0)
            return error_prefix(err, "--size");
        return request->options.large_bytes <= GIB
                   ? 0
                   : error_set(err, -ERANGE, "--size: give at most 1GiB");
    case FLAG_OWN_COLLECTIVES:
        request->options.skips_provider = true;
        return 0;
    case FLAG_REQUIRE:
        return plan_require(&request->plan, value, fabric_metric_find, err);
    default:
        return plan_take_flag(&request->plan, flag, value, err);
    }
}

int fabric_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "duration", required_argument, NULL, FLAG_DURATION },
        { "size", required_argument, NULL, FLAG_SIZE },
        { "own-collectives", no_argument, NULL, FLAG_OWN_COLLECTIVES },
        { "require", required_argument, NULL, FLAG_REQUIRE },
        { "json", required_argument, NULL, FLAG_JSON },
        { "html", required_argument, NULL, FLAG_HTML },
        CONF_FLAGS,
        DISCOVERY_FLAGS,
        COMMON_FLAGS,
    };
    struct request request = { .options.large_bytes = MIB };
    plan_init(&request.plan);
    request.plan.duration_ns = 100 * MILLISECOND;
    int status = command_parse(&(struct syntax){ usage, flags, take_flag }, &request, argc, argv);
    if (status == COMMAND_GOES_ON)
        status = discovery_run(&request.plan.discovery, &request.plan.conf, lead, &request);
    plan_destroy(&request.plan);
    return status;
}
