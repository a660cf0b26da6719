#include "weir/fabric/figures.h"

#include <string.h>

#define SHORT_SUFFIX ".short"

/* The path leads to a list. The column is a link's field, or a collective's name. */
/* clang-format off */
#define TIMES(prefix, list, name)                         \
    { prefix name, list, name, UNIT_NANOSECONDS },        \
    { prefix name SHORT_SUFFIX, list, name, UNIT_NANOSECONDS }
#define ALL_TIMES(prefix, list)                                       \
    { prefix "barrier", list, "barrier", UNIT_NANOSECONDS },          \
    TIMES(prefix, list, "broadcast"), TIMES(prefix, list, "reduce"),  \
    TIMES(prefix, list, "allreduce"), TIMES(prefix, list, "gather"),  \
    TIMES(prefix, list, "allgather"), TIMES(prefix, list, "scatter"), \
    TIMES(prefix, list, "alltoall"), TIMES(prefix, list, "reduce_scatter")
/* clang-format on */

static const struct metric figures[] = {
    { "bandwidth", "links", "bytes_per_second", UNIT_BYTES_PER_SECOND },
    { "latency", "links", "latency_ns", UNIT_NANOSECONDS },
    ALL_TIMES("", "collectives"),
    ALL_TIMES("provider.", "provider.collectives"),
};

int fabric_metric_find(const struct metric **metric, const char *name, struct error *err)
{
    for (*metric = figures; *metric < figures + COUNT_OF(figures); (*metric)++)
        if (strcmp((*metric)->name, name) == 0)
            return 0;
    return error_set(
        err, -EINVAL,
        "there is no figure \"%.80s\"; use bandwidth, latency, or a collective's name, "
        "as in barrier, allreduce, allreduce.short or provider.allreduce",
        name);
}

static json_t *worst_link(const struct metric *metric, const json_t *links)
{
    double sign = metric_is_better_high(metric) ? -1 : 1;
    json_t *worst = json_array_get(links, 0);
    JSON_EACH(link, links)
        if (sign * json_find_number(link, metric->column) >
            sign * json_find_number(worst, metric->column))
            worst = link;
    return worst;
}

/* Each is listed for a short message, and then for a large one. */
static json_t *time_of(const struct metric *metric, const json_t *collectives)
{
    json_t *found = NULL;
    JSON_EACH(collective, collectives)
        if (strcmp(json_find_text(collective, "name"), metric->column) == 0 &&
            (found == NULL || strstr(metric->name, SHORT_SUFFIX) == NULL))
            found = collective;
    return json_find(found, "ns");
}

json_t *fabric_judge(const struct requirement *requirement, const json_t *result)
{
    const struct metric *metric = requirement->metric;
    const json_t *list = json_find(result, metric->path);
    const json_t *link = strcmp(metric->path, "links") == 0 ? worst_link(metric, list) : NULL;
    json_t *value = link != NULL ? json_find(link, metric->column) : time_of(metric, list);
    json_t *values = json_pack("{sO?}", metric->column, value);
    bool is_met = requirement_is_met(requirement, values);
    json_decref(values);
    const struct quantity figure = unit_format_json(metric->unit, value);
    json_t *measured = link != NULL
                           ? json_sprintf("%s from %s to %s", figure.text,
                                          json_find_text(link, "from"), json_find_text(link, "to"))
                           : json_string(value != NULL ? figure.text : "no such figure");
    return json_pack("{ss so sb}", "text", requirement->text, "measured", measured, "is_met",
                     is_met);
}
