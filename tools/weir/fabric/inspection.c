#include "weir/fabric/inspection.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "weir/comm/comm.h"
#include "weir/common/provenance.h"
#include "weir/control/interrupt.h"
#include "weir/fabric/figures.h"
#include "weir/fabric/links.h"
#include "weir/hosts/network.h"

#define FABRIC_SCHEMA 1
#define RETRIES 2

struct inspection {
    struct hosts *hosts;
    const struct conf *conf;
    uint64_t duration_ns;
    struct links links;
    json_t *result;
    bool has_listened;
    struct error error;
};

/* A rank that fails closes its channels, and the others can only say that they have lost it. */
static void prefer_cause(struct inspection *inspection)
{
    struct hosts *hosts = inspection->hosts;
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        const char *text = json_find_text(host->reply, "error");
        if (strstr(inspection->error.text, COMM_LOST_TEXT) == NULL)
            return;
        if (text[0] != '\0' && strstr(text, COMM_LOST_TEXT) == NULL) {
            error_format(&inspection->error, -EINVAL, "%s", text);
            hosts_add_context(hosts, host, &inspection->error);
        }
    }
}

/* The ranks know one another only by number. */
static int explain(struct inspection *inspection)
{
    struct error *err = &inspection->error;
    prefer_cause(inspection);
    const char *word = strstr(err->text, " rank ");
    size_t rank = word != NULL ? strtoul(word + strlen(" rank "), NULL, 10) : SIZE_MAX;
    if (rank < inspection->hosts->count)
        text_append(err->text, sizeof(err->text), " (rank %zu is %s)", rank,
                    inspection->hosts->items[rank].name);
    return error_code(err);
}

static int ask(struct inspection *inspection)
{
    return hosts_ask(inspection->hosts, &inspection->error) < 0 ? explain(inspection) : 0;
}

static int ask_all(struct inspection *inspection, json_t *request)
{
    return hosts_ask_all(inspection->hosts, request, &inspection->error) < 0 ? explain(inspection)
                                                                             : 0;
}

static int connect_all(struct inspection *inspection)
{
    struct hosts *hosts = inspection->hosts;
    const struct pipeline_conf *pipeline = &inspection->conf->pipeline;
    struct address_list chosen;
    char key[KEY_DIGITS + 1];
    if (network_choose(hosts, inspection->conf, false, &chosen, &inspection->error) < 0 ||
        key_invent(key, &inspection->error) < 0 ||
        ask_all(inspection, json_pack("{ss ss}", "op", "begin", "key", key)) < 0)
        return error_code(&inspection->error);
    for (size_t i = 0; i < hosts->count; i++) {
        struct address_list own = chosen;
        network_assign_ports(hosts, &hosts->items[i], &own);
        hosts->items[i].request =
            json_pack("{ss so so ss so so so sb so}", "op", "listen", "rank", json_count(i), "size",
                      json_count(hosts->count), "address", address_format(&own.items[0]).text,
                      "timeout_ns", json_count(pipeline->peer_timeout_ns), "traffic_class",
                      json_count(pipeline->rdma.traffic_class), "ack_timeout_ns",
                      json_count(pipeline->rdma.ack_timeout_ns), "relaxed_ordering",
                      pipeline->rdma.relaxed_ordering, "poll", json_count(pipeline->poll));
    }
    if (ask(inspection) < 0)
        return error_code(&inspection->error);
    inspection->has_listened = true;
    json_t *addresses = json_array();
    json_t *identities = json_array();
    for (const struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        json_t *identity = json_deep_copy(json_find(host->hello, "host"));
        const char *address = json_find_text(host->reply, "address");
        json_merge(identity, json_pack("{ss ss}", "label", host->name, "address", address));
        json_array_append_new(identities, identity);
        json_array_append_new(addresses, json_string(address));
    }
    json_merge(inspection->result,
               json_pack("{ss so}", "transport", json_find_text(hosts->items[0].reply, "transport"),
                         "hosts", identities));
    return ask_all(inspection, json_pack("{ss so}", "op", "connect", "addresses", addresses));
}

static int ask_for_times(struct inspection *inspection, const char *op, uint64_t large_bytes)
{
    return ask_all(inspection, json_pack("{ss so so}", "op", op, "bytes", json_count(large_bytes),
                                         "duration_ns", json_count(inspection->duration_ns)));
}

static int selftest(struct inspection *inspection, uint64_t large_bytes)
{
    const struct hosts *hosts = inspection->hosts;
    if (ask_for_times(inspection, "selftest", large_bytes) < 0)
        return error_code(&inspection->error);
    return json_object_set(inspection->result, "collectives",
                           json_find(hosts->items[0].reply, "collectives")) < 0
               ? error_set(&inspection->error, -EPROTO, "an agent gave no times")
               : 0;
}

/* A fault of the provider's breaks the communicator, but all that was measured before stands. */
static int test_provider_and_part(struct inspection *inspection,
                                  const struct inspection_options *options)
{
    const struct hosts *hosts = inspection->hosts;
    if (!options->skips_provider &&
        ask_for_times(inspection, "test_provider", options->large_bytes) < 0) {
        json_object_set_new(inspection->result, "provider",
                            json_pack("{so}", "error", json_readable(inspection->error.text)));
        return hosts->loss.code != 0 || interrupt_count() > 0 ? error_code(&inspection->error) : 0;
    }
    json_t *provider = json_find(hosts->items[0].reply, "provider");
    if (provider != NULL)
        json_object_set(inspection->result, "provider", provider);
    return ask_all(inspection, json_pack("{ss}", "op", "part"));
}

/* Each host has a peer, or itself for none. A link keeps the best that it has shown. */
static int probe(struct inspection *inspection, const size_t peers[])
{
    struct hosts *hosts = inspection->hosts;
    for (size_t i = 0; i < hosts->count; i++)
        if (peers[i] != i)
            hosts->items[i].request =
                json_pack("{ss so so}", "op", "probe", "peer", json_count(peers[i]), "duration_ns",
                          json_count(inspection->duration_ns));
    if (ask(inspection) < 0)
        return error_code(&inspection->error);
    for (size_t i = 0; i < hosts->count; i++) {
        struct link_figures *link = links_at(&inspection->links, peers[i], i);
        double latency_ns = json_find_number(hosts->items[i].reply, "latency_ns");
        link->bytes_per_second = fmax(link->bytes_per_second,
                                      json_find_number(hosts->items[i].reply, "bytes_per_second"));
        link->latency_ns = link->latency_ns > 0 ? fmin(link->latency_ns, latency_ns) : latency_ns;
    }
    return 0;
}

/* In round r, two hosts meet if their numbers add up to r. What then looks slow is tried alone. */
static int probe_all(struct inspection *inspection)
{
    size_t count = inspection->hosts->count;
    size_t peers[FABRIC_HOSTS_MAX] = { 0 };
    for (size_t round = 0; round < count; round++) {
        for (size_t i = 0; i < count; i++)
            peers[i] = (round + count - i) % count;
        if (probe(inspection, peers) < 0)
            return error_code(&inspection->error);
    }
    links_find_normal(&inspection->links);
    for (size_t pair = 0; pair < RETRIES * count * count; pair++) {
        size_t one = pair / count % count;
        size_t other = pair % count;
        if (one >= other || !links_is_slow(&inspection->links, one, other))
            continue;
        for (size_t i = 0; i < count; i++)
            peers[i] = i == one ? other : i == other ? one : i;
        if (probe(inspection, peers) < 0)
            return error_code(&inspection->error);
    }
    return 0;
}

static json_t *new_result(void)
{
    return provenance_add(
        json_pack("{si sb ss}", "schema", FABRIC_SCHEMA, "ok", false, "version", WEIR_VERSION));
}

static void add_to_verdict(json_t *result, json_t *sentence)
{
    json_object_set_new(result, "verdict",
                        json_pack("{ss+}", "text", json_find_text(result, "verdict.text"),
                                  json_string_value(sentence)));
    json_decref(sentence);
}

static bool judge_collectives(json_t *result)
{
    const char *fault = json_find_text(result, "provider.error");
    add_to_verdict(result, fault[0] == '\0'
                               ? json_string("Every collective gave the right result.")
                               : json_sprintf("Weir's own collectives gave the right results, but "
                                              "not the provider's: %s.",
                                              fault));
    return fault[0] == '\0';
}

static bool judge_requirements(json_t *result, const struct run_plan *plan)
{
    json_t *judgements = json_array();
    bool are_met = true;
    for (size_t i = 0; i < plan->requirement_count; i++) {
        json_t *judgement = fabric_judge(&plan->requirements[i], result);
        json_array_append_new(judgements, judgement);
        if (json_is_true(json_find(judgement, "is_met")))
            continue;
        are_met = false;
        add_to_verdict(result, json_sprintf(" It misses %s.", plan->requirements[i].text));
    }
    json_object_set_new(result, "requirements", judgements);
    return are_met;
}

/* Returns whether all is well. */
static bool judge(json_t *result, const struct links *links, const struct hosts *hosts,
                  const struct run_plan *plan)
{
    json_merge(result, links_to_json(links, hosts));
    bool is_well = json_array_size(json_find(result, "slow_hosts")) == 0 &&
                   json_array_size(json_find(result, "slow_links")) == 0;
    is_well &= judge_collectives(result);
    is_well &= judge_requirements(result, plan);
    json_object_set_new(result, "ok", json_boolean(is_well));
    return is_well;
}

int inspect_fabric(struct hosts *hosts, const struct run_plan *plan,
                   const struct inspection_options *options, json_t **result)
{
    struct inspection inspection = { hosts, &plan->conf, plan->duration_ns, .result = new_result(),
                                     .links.host_count = hosts->count };
    inspection.links.all = allocate(hosts->count * hosts->count, sizeof(struct link_figures));
    bool has_failed = connect_all(&inspection) < 0 || probe_all(&inspection) < 0 ||
                      selftest(&inspection, options->large_bytes) < 0 ||
                      test_provider_and_part(&inspection, options) < 0;
    hosts_reset(hosts);
    int status = EXIT_FAILURE;
    if (has_failed) {
        json_decref(inspection.result);
        inspection.result = new_result();
        json_object_set_new(inspection.result, "error", json_readable(inspection.error.text));
        if (!inspection.has_listened && hosts->loss.code == 0 && interrupt_count() == 0)
            status = EXIT_USAGE;
    } else if (judge(inspection.result, &inspection.links, hosts, plan)) {
        status = EXIT_SUCCESS;
    }
    free(inspection.links.all);
    *result = inspection.result;
    return status;
}
