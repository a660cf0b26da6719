#include "weir/compare/command.h"

#include <stdlib.h>
#include <string.h>

#include "weir/common/command.h"
#include "weir/compare/comparison.h"
#include "weir/report/report.h"

#define EXIT_CANNOT_TELL 3

static const char usage[] =
    "Usage: weir compare A B [OPTION]...\n"
    "Tells whether B differs from A by more than noise. Each is a file with the JSON of one or\n"
    "more runs, or a sweep's folder or results.json. It takes 3 runs on each side to tell.\n\n"
    "      --figure NAME         compare this; may be repeated (throughput, p99, ack_p50, cpu, "
    "ops)\n"
    "      --max-regression N%   fail if B is worse by more than this, and not by noise\n"
    "      --json                print JSON\n\n"
    "Example:\n"
    "  for i in 1 2 3 4 5; do weir run a.conf --json - >>A; weir run b.conf --json - >>B; done\n"
    "  weir compare A B --max-regression 5%\n\n"
    "Exit status: 0 done, 1 a regression, 2 bad usage or file, 3 too few runs for "
    "--max-regression.\n";

enum {
    FLAG_FIGURE = FLAG_OWN,
    FLAG_LIMIT,
    FLAG_JSON,
};

struct request {
    struct question question;
    const char *paths[2];
    size_t path_count;
    bool wants_json;
};

/* The sign is needed, since a bare 0.05 could mean either. */
static int take_limit(struct question *question, const char *text, struct error *err)
{
    char *end = NULL;
    question->limit = strtod(text, &end) / 100;
    if (end == text || end != text + strspn(text, "0123456789.") ||
        strcmp(end + strspn(end, " "), "%") != 0 || question->limit > 1e6)
        return error_set(err, -EINVAL,
                         "--max-regression: write a percentage, such as 5%% or 2.5%%");
    return 0;
}

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct request *request = context;
    const struct metric *metric = NULL;
    switch (flag) {
    case FLAG_FIGURE:
        if (metric_find(&metric, value, err) < 0)
            return error_prefix(err, "--figure");
        request->question.figures |= (uint64_t)1 << (metric - metrics);
        return 0;
    case FLAG_LIMIT:
        return take_limit(&request->question, value, err);
    case FLAG_JSON:
        request->wants_json = true;
        return 0;
    default:
        if (request->path_count == COUNT_OF(request->paths))
            return error_set(err, -E2BIG,
                             "give two files; join the repeats of each side into one with cat");
        request->paths[request->path_count++] = value;
        return 0;
    }
}

static int report(const struct request *request, const json_t *result)
{
    (request->wants_json ? report_print_json : comparison_print_text)(result, stdout);
    if (json_is_true(json_find(result, "ok")))
        return EXIT_SUCCESS;
    return json_find_count(result, "verdict.regressions") > 0 ? EXIT_FAILURE : EXIT_CANNOT_TELL;
}

int compare_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "figure", required_argument, NULL, FLAG_FIGURE },
        { "max-regression", required_argument, NULL, FLAG_LIMIT },
        { "json", no_argument, NULL, FLAG_JSON },
        COMMON_FLAGS,
    };
    struct request request = { .question.limit = NO_LIMIT };
    int status = command_parse(&(struct syntax){ usage, flags, take_flag }, &request, argc, argv);
    if (status != COMMAND_GOES_ON)
        return status;
    if (request.path_count < COUNT_OF(request.paths))
        return flags_mistake("give the two results to compare");
    struct side a = { 0 };
    struct side b = { 0 };
    struct error err;
    json_t *result = NULL;
    if (side_load(&a, request.paths[0], &err) < 0 || side_load(&b, request.paths[1], &err) < 0 ||
        comparison_make(&result, &a, &b, &request.question, &err) < 0)
        status = error_report(&err, EXIT_USAGE);
    else
        status = command_flush(report(&request, result));
    json_decref(result);
    side_destroy(&a);
    side_destroy(&b);
    return status;
}
