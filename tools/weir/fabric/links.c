#include "weir/fabric/links.h"

#include <stdlib.h>

#include "daemon/allocate.h"
#include "weir/common/sort.h"

#define SLOW_RATE 0.5
#define SLOW_LATENCY 3.0
#define LATENCY_SLACK_NS 10e3 /* a few more switches on the way are no fault */
#define NAMED_MAX 8

void links_find_normal(struct links *links)
{
    size_t hosts = links->host_count;
    double *rates = allocate(hosts * hosts, sizeof(double));
    double *latencies = allocate(hosts * hosts, sizeof(double));
    size_t count = 0;
    for (size_t i = 0; i < hosts * hosts; i++) {
        rates[count] = links->all[i].bytes_per_second;
        latencies[count] = links->all[i].latency_ns;
        count += i / hosts != i % hosts;
    }
    sort_numbers(rates, count);
    sort_numbers(latencies, count);
    links->normal = (struct link_figures){ rates[count - 1 - count / 4], latencies[count / 4] };
    free(rates);
    free(latencies);
}

static bool is_slow(const struct links *links, size_t from, size_t to)
{
    const struct link_figures *link = links_at(links, from, to);
    return from != to &&
           (link->bytes_per_second < SLOW_RATE * links->normal.bytes_per_second ||
            link->latency_ns > SLOW_LATENCY * links->normal.latency_ns + LATENCY_SLACK_NS);
}

bool links_is_slow(const struct links *links, size_t one, size_t other)
{
    return is_slow(links, one, other) || is_slow(links, other, one);
}

/* With most of its links, and at least two. */
static bool is_slow_host(const struct links *links, size_t host)
{
    size_t count = 0;
    for (size_t other = 0; other < links->host_count; other++)
        count += links_is_slow(links, host, other);
    return count >= 2 && 2 * count > links->host_count - 1;
}

static json_t *verdict_of(size_t host_count, const json_t *hosts, const json_t *pairs)
{
    char text[4 * ERROR_TEXT_BYTES] = "";
    JSON_EACH(host, hosts)
        if (host_index < NAMED_MAX)
            text_append(text, sizeof(text),
                        "%s is slow with most other hosts; check its NIC, its cable and its load. ",
                        json_string_value(host));
    JSON_EACH(pair, pairs)
        if (pair_index < NAMED_MAX)
            text_append(text, sizeof(text),
                        "The link between %s and %s is slow; check the route between them. ",
                        json_string_value(json_array_get(pair, 0)),
                        json_string_value(json_array_get(pair, 1)));
    if (json_array_size(hosts) > NAMED_MAX || json_array_size(pairs) > NAMED_MAX)
        text_append(text, sizeof(text), "There are more. ");
    const char *none =
        host_count > 2 ? "No host or link is slower than the rest. "
                       : "One link has no other to be compared with; judge its figures yourself. ";
    return json_string(text[0] != '\0' ? text : none);
}

json_t *links_to_json(const struct links *links, const struct hosts *hosts)
{
    json_t *all = json_array();
    json_t *slow_hosts = json_array();
    json_t *pairs = json_array();
    for (size_t from = 0; from < links->host_count; from++) {
        const char *name = hosts->items[from].name;
        bool is_host = is_slow_host(links, from);
        if (is_host)
            json_array_append_new(slow_hosts, json_string(name));
        for (size_t to = 0; to < links->host_count; to++) {
            const struct link_figures *link = links_at(links, from, to);
            if (to != from)
                json_array_append_new(all, json_pack("{ss ss sf so sb}", "from", name, "to",
                                                     hosts->items[to].name, "bytes_per_second",
                                                     link->bytes_per_second, "latency_ns",
                                                     json_count((uint64_t)link->latency_ns),
                                                     "is_slow", is_slow(links, from, to)));
            if (to > from && !is_host && links_is_slow(links, from, to) && !is_slow_host(links, to))
                json_array_append_new(pairs, json_pack("[ss]", name, hosts->items[to].name));
        }
    }
    return json_pack("{so s{sf so} so so s{so}}", "links", all, "normal", "bytes_per_second",
                     links->normal.bytes_per_second, "latency_ns",
                     json_count((uint64_t)links->normal.latency_ns), "slow_hosts", slow_hosts,
                     "slow_links", pairs, "verdict", "text",
                     verdict_of(links->host_count, slow_hosts, pairs));
}
