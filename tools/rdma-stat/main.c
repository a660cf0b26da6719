/* Shows what this host's daemons are doing, from their counter files. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/file.h"
#include "base/units.h"
#include "daemon/console.h"
#include "daemon/flags.h"
#include "rdma-stat/prometheus.h"
#include "rdma-stat/views.h"

#define ONE_SAMPLE_NS (500 * MILLISECOND)

static const char usage[] =
    "Usage: rdma-stat [--all | --json | --prometheus [-o FILE]] [INTERVAL [COUNT]]\n"
    "Shows this host's Weir daemons: the system's and your own, or those in $WEIR_RUNTIME_DIR.\n"
    "With no INTERVAL it measures for half a second and prints every table. With one it prints\n"
    "a row for each stream, COUNT times or until it is stopped.\n\n"
    "  -a, --all          print every table at each interval\n"
    "      --json         print a line of JSON for each sample, with every counter\n"
    "      --prometheus   print metrics in Prometheus's text format\n"
    "  -o, --output FILE  with --prometheus, replace FILE with each sample in one step\n\n"
    "Example:\n  rdma-stat 1\n\n"
    "Exit status: 0 done, 1 the output failed, 2 bad usage.\n";

enum {
    FLAG_JSON = FLAG_OWN,
    FLAG_PROMETHEUS,
};

struct wish {
    int format; /* its flag, or 0 for rows */
    const char *output;
    uint64_t interval_ns;
    uint64_t count;
};

static void print_json(const struct sampler *sampler, json_t *daemons)
{
    json_t *line = json_pack("{sI sf sO}", "unix_seconds", (json_int_t)time(NULL),
                             "interval_seconds", sampler->seconds, "daemons", daemons);
    json_dumpf(line, stdout, JSON_COMPACT | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(line);
}

static int replace_page(const struct sampler *sampler, const char *path, struct error *err)
{
    struct draft draft;
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, -EINVAL, "%s is not a file; leave out -o to print the metrics", path);
    if (draft_open(&draft, path, err) < 0)
        return error_code(err);
    prometheus_print(sampler, draft.file);
    return draft_commit(&draft, err);
}

static int show(const struct wish *wish, const struct sampler *sampler, json_t *daemons,
                struct error *err)
{
    if (wish->output != NULL)
        return replace_page(sampler, wish->output, err);
    if (wish->format == FLAG_PROMETHEUS) {
        prometheus_print(sampler, stdout);
    } else if (wish->format == FLAG_JSON) {
        print_json(sampler, daemons);
    } else if (json_array_size(daemons) == 0) {
        diag_info("no daemon has a counter file in %s%s%s", sampler->folders[0],
                  sampler->folder_count > 1 ? " or " : "", sampler->folders[1]);
    } else if (wish->format == 'a') {
        views_print_all(daemons);
        fputs(wish->count > 1 ? "\n" : "", stdout);
    } else {
        views_print_rows(daemons);
    }
    return fflush(stdout) == 0 ? 0 : error_system(err, -errno, "cannot write the output");
}

/* Rates take two samples. Prometheus works out its own, so its first page comes at once. */
static int watch(struct wish *wish, struct sampler *sampler, struct error *err)
{
    int status = 0;
    for (bool is_first = true; status == 0 && wish->count > 0; is_first = false) {
        if (!is_first) {
            const struct timespec pause = clock_timespec(wish->interval_ns);
            nanosleep(&pause, NULL);
        }
        json_t *daemons = sampler_sample(sampler);
        if (!is_first || wish->format == FLAG_PROMETHEUS) {
            status = show(wish, sampler, daemons, err);
            wish->count--;
        }
        json_decref(daemons);
    }
    return status;
}

/* A bare number is seconds, as it is for vmstat. */
static int parse_interval(const char *text, uint64_t *ns, struct error *err)
{
    char with_unit[64];
    if (text[strspn(text, "0123456789.")] == '\0')
        text = text_format(with_unit, sizeof(with_unit), "%ss", text);
    if (parse_duration(text, ns, err) < 0)
        return error_code(err);
    return *ns >= MILLISECOND ? 0 : error_set(err, -ERANGE, "the interval must be 1ms or more");
}

static int parse_operands(struct wish *wish, int count, char *operands[], struct error *err)
{
    wish->interval_ns = ONE_SAMPLE_NS;
    wish->count = count == 0 ? 1 : UINT64_MAX;
    if (count == 0 && wish->format == 0)
        wish->format = 'a';
    if (count > 2)
        return error_set(err, -EINVAL, "unexpected argument \"%s\"", operands[2]);
    if (wish->output != NULL && wish->format != FLAG_PROMETHEUS)
        return error_set(err, -EINVAL, "-o goes with --prometheus");
    if (count > 0 && parse_interval(operands[0], &wish->interval_ns, err) < 0)
        return error_code(err);
    return count > 1 ? parse_count(operands[1], &wish->count, err) : 0;
}

int main(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "all", no_argument, NULL, 'a' },
        { "json", no_argument, NULL, FLAG_JSON },
        { "prometheus", no_argument, NULL, FLAG_PROMETHEUS },
        { "output", required_argument, NULL, 'o' },
        COMMON_FLAGS,
    };
    console_start();
    struct wish wish = { 0 };
    for (int flag = 0; (flag = getopt_long(argc, argv, ":hao:", flags, NULL)) != -1;) {
        if (flag == 'o')
            wish.output = optarg;
        else if (flag != 'a' && flag != FLAG_JSON && flag != FLAG_PROMETHEUS)
            return flags_finish(flag, argv, usage);
        else if (wish.format != 0 && wish.format != flag)
            return flags_mistake("give only one of --all, --json and --prometheus");
        else
            wish.format = flag;
    }
    struct sampler sampler;
    struct error err;
    if (parse_operands(&wish, argc - optind, argv + optind, &err) < 0 ||
        sampler_open(&sampler, &err) < 0)
        return flags_mistake("%s", err.text);
    int status = watch(&wish, &sampler, &err);
    sampler_close(&sampler);
    return status == 0 ? EXIT_SUCCESS : error_report(&err, EXIT_FAILURE);
}
