#include "weir/run/metric.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define LATENCY_OF(operation, name, field)                                \
    {                                                                     \
        operation "." name, "operations." operation ".latency_ns." field, \
            operation "_" field "_ns", UNIT_NANOSECONDS                   \
    }
#define METRICS_OF(operation)                                                           \
    { operation ".ops", "operations." operation ".per_second", operation "_per_second", \
      UNIT_PER_SECOND },                                                                \
        LATENCY_OF(operation, "mean", "mean"), LATENCY_OF(operation, "p50", "p50"),     \
        LATENCY_OF(operation, "p95", "p95"), LATENCY_OF(operation, "p99", "p99"),       \
        LATENCY_OF(operation, "p99.9", "p999"), LATENCY_OF(operation, "max", "max")
#define MIX_METRIC_COUNT (1 + 5 * 7)

const struct metric metrics[] = {
    { "throughput", "bytes_per_second", "bytes_per_second", UNIT_BYTES_PER_SECOND },
    { "mean", "latency_ns.mean", "mean_ns", UNIT_NANOSECONDS },
    { "p50", "latency_ns.p50", "p50_ns", UNIT_NANOSECONDS },
    { "p95", "latency_ns.p95", "p95_ns", UNIT_NANOSECONDS },
    { "p99", "latency_ns.p99", "p99_ns", UNIT_NANOSECONDS },
    { "p99.9", "latency_ns.p999", "p999_ns", UNIT_NANOSECONDS },
    { "max", "latency_ns.max", "max_ns", UNIT_NANOSECONDS },
    { "ack_p50", "sender.ack_latency_ns.p50", "ack_p50_ns", UNIT_NANOSECONDS },
    { "ack_p99", "sender.ack_latency_ns.p99", "ack_p99_ns", UNIT_NANOSECONDS },
    { "cpu", "cpu_seconds_per_gib.total", "cpu_seconds_per_gib", UNIT_SECONDS },
    { "at_risk", "at_risk_peak_bytes", "at_risk_peak_bytes", UNIT_BYTES },
    { "time", "seconds", "seconds", UNIT_SECONDS },
    { "ops", "operations_per_second", "operations_per_second", UNIT_PER_SECOND },
    METRICS_OF("put"),
    METRICS_OF("get"),
    METRICS_OF("list"),
    METRICS_OF("stat"),
    METRICS_OF("delete"),
};
const size_t metric_count = COUNT_OF(metrics);
const size_t stream_metric_count = COUNT_OF(metrics) - MIX_METRIC_COUNT;
_Static_assert(COUNT_OF(metrics) <= 64, "weir compare has a bit for each");
const struct metric metric_rate = { "rate", NULL, "max_rate", UNIT_BYTES_PER_SECOND };

int metric_find(const struct metric **metric, const char *name, struct error *err)
{
    if (strcmp(name, "p999") == 0) /* as JSON has it */
        name = "p99.9";
    for (*metric = metrics; *metric < metrics + metric_count; (*metric)++)
        if (strcmp((*metric)->name, name) == 0)
            return 0;
    error_format(err, -EINVAL, "there is no figure \"%.80s\"; use one of", name);
    for (size_t i = 0; i < stream_metric_count; i++)
        text_append(err->text, sizeof(err->text), "%s %s", i > 0 ? "," : "", metrics[i].name);
    text_append(err->text, sizeof(err->text), "; or for a mix ops, or such as put.ops or get.p99");
    return error_code(err);
}

const struct metric *metric_named(const char *name)
{
    const struct metric *metric = NULL;
    struct error err;
    int status = metric_find(&metric, name, &err);
    ASSERT(status == 0);
    return metric;
}

json_t *metrics_of(const json_t *result)
{
    json_t *figures = json_object();
    size_t count = json_find(result, "operations") != NULL ? metric_count : stream_metric_count;
    for (size_t i = 0; i < count; i++) {
        json_t *value = json_find(result, metrics[i].path);
        json_object_set(figures, metrics[i].column, value != NULL ? value : json_null());
    }
    return figures;
}

struct quantity unit_format(enum unit unit, double value)
{
    struct quantity rate;
    if (unit == UNIT_PER_SECOND) {
        text_format(rate.text, sizeof(rate.text), "%.*f/s", value < 100 ? 1 : 0, value);
        return rate;
    }
    if (unit == UNIT_BYTES)
        return format_size((uint64_t)value);
    if (unit == UNIT_BYTES_PER_SECOND)
        return format_rate((uint64_t)value);
    return format_duration((uint64_t)(unit == UNIT_SECONDS ? value * (double)SECOND : value));
}

struct quantity unit_format_json(enum unit unit, const json_t *value)
{
    return json_is_number(value) ? unit_format(unit, json_number_value(value))
                                 : (struct quantity){ "-" };
}

static int parse_per_second(const char *text, double *limit, struct error *err)
{
    char *end = NULL;
    *limit = strtod(text, &end);
    if (isdigit((unsigned char)text[0]) && (*end == '\0' || strcmp(end, "/s") == 0))
        return 0;
    return error_set(err, -EINVAL, "\"%.80s\" is not a rate of operations; write one such as 500/s",
                     text);
}

static int parse_limit(struct requirement *requirement, const char *text, struct error *err)
{
    enum unit unit = requirement->metric->unit;
    uint64_t limit = 0;
    if (unit == UNIT_PER_SECOND)
        return parse_per_second(text, &requirement->limit, err);
    int status = (unit == UNIT_BYTES              ? parse_size
                  : unit == UNIT_BYTES_PER_SECOND ? parse_rate
                                                  : parse_duration)(text, &limit, err);
    requirement->limit = unit == UNIT_SECONDS ? clock_seconds(limit) : (double)limit;
    return status;
}

int requirement_parse(struct requirement *requirement, const char *text, metric_finder_fn *find,
                      struct error *err)
{
    const char *sign = text + strcspn(text, "<>");
    char name[96];
    if (*sign == '\0')
        return error_set(err, -EINVAL, "it has no < or >; write it in quotes, as in %s",
                         find == metric_find ? "'p99<=20ms' or 'throughput>=2GiB/s'"
                                             : "'FIGURE<=LIMIT'");
    const char *first = text + strspn(text, " ");
    text_format(name, sizeof(name), "%.*s", (int)(sign - first), first);
    for (size_t length = strlen(name); length > 0 && name[length - 1] == ' '; length--)
        name[length - 1] = '\0';
    *requirement =
        (struct requirement){ text, .is_floor = *sign == '>', .is_strict = sign[1] != '=' };
    const char *limit = sign + (requirement->is_strict ? 1 : 2);
    if (find(&requirement->metric, name, err) < 0)
        return error_code(err);
    return parse_limit(requirement, limit + strspn(limit, " "), err);
}

bool requirement_is_met(const struct requirement *requirement, const json_t *figures)
{
    const json_t *value = json_object_get(figures, requirement->metric->column);
    double margin = json_number_value(value) - requirement->limit;
    margin = requirement->is_floor ? margin : -margin;
    return json_is_number(value) && (requirement->is_strict ? margin > 0 : margin >= 0);
}
