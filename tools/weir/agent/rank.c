#include "weir/agent/rank.h"

#include <stdlib.h>

#include "daemon/allocate.h"
#include "weir/comm/probe.h"
#include "weir/comm/selftest.h"

static json_t *refuse(struct error *err)
{
    error_format(err, -EINVAL, "the request does not fit the agent's communicator");
    return NULL;
}

/* A broken one is closed at once, which tells the other ranks. */
static json_t *settle(struct agent_host *host, json_t *reply, struct error *err)
{
    if (comm_error(host->comm)->code == 0)
        return reply;
    *err = *comm_error(host->comm);
    comm_destroy(host->comm);
    host->comm = NULL;
    json_decref(reply);
    return NULL;
}

static int resolve(struct address *address, const char *text, struct error *err)
{
    return address_parse(address, text, "", err) < 0 ? error_code(err)
                                                     : address_resolve(address, err);
}

json_t *rank_listen(struct agent_host *host, const json_t *request, struct error *err)
{
    struct comm_setup setup = {
        .rank = (uint32_t)json_find_count(request, "rank"),
        .size = (uint32_t)json_find_count(request, "size"),
        .timeout_ns = json_find_count(request, "timeout_ns"),
        .rdma = { (uint8_t)json_find_count(request, "traffic_class"),
                  min_u64(json_find_count(request, "ack_timeout_ns"), INT64_MAX),
                  json_is_true(json_find(request, "relaxed_ordering")) },
        .poll = (enum poll_mode)(json_find_count(request, "poll") % POLL_MODE_COUNT),
        .stop_fd = host->control_fd
    };
    if (host->comm != NULL || setup.rank >= setup.size || setup.size > COMM_RANKS_MAX)
        return refuse(err);
    if (resolve(&setup.address, json_find_text(request, "address"), err) < 0 ||
        key_load(&setup.key, host->scratch_key, err) < 0 ||
        comm_create(&host->comm, &setup, err) < 0)
        return NULL;
    return json_pack("{ss ss}", "address", address_format(comm_address(host->comm)).text,
                     "transport", comm_address(host->comm)->scheme);
}

json_t *rank_connect(struct agent_host *host, const json_t *request, struct error *err)
{
    const json_t *texts = json_find(request, "addresses");
    if (host->comm == NULL || json_array_size(texts) != comm_size(host->comm))
        return refuse(err);
    struct address *addresses = allocate(json_array_size(texts), sizeof(*addresses));
    int status = 0;
    for (size_t i = 0; status == 0 && i < json_array_size(texts); i++)
        status = resolve(&addresses[i], json_find_text(json_array_get(texts, i), ""), err);
    if (status == 0)
        comm_connect(host->comm, addresses);
    free(addresses);
    return status == 0 ? settle(host, json_object(), err) : NULL;
}

json_t *rank_selftest(struct agent_host *host, const json_t *request, struct error *err)
{
    if (host->comm == NULL)
        return refuse(err);
    json_t *times = selftest_run(host->comm, json_find_count(request, "bytes"),
                                 json_find_count(request, "duration_ns"));
    return settle(host, json_pack("{so?}", "collectives", times), err);
}

json_t *rank_test_provider(struct agent_host *host, const json_t *request, struct error *err)
{
    if (host->comm == NULL)
        return refuse(err);
    json_t *provider = selftest_run_provider(host->comm, json_find_count(request, "bytes"),
                                             json_find_count(request, "duration_ns"));
    return settle(host, json_pack("{so*}", "provider", provider), err);
}

json_t *rank_probe(struct agent_host *host, const json_t *request, struct error *err)
{
    uint64_t peer = json_find_count(request, "peer");
    struct probe probe = { 0 };
    if (host->comm == NULL || peer >= comm_size(host->comm) || peer == comm_rank(host->comm))
        return refuse(err);
    comm_probe(host->comm, (uint32_t)peer, json_find_count(request, "duration_ns"), &probe);
    return settle(host,
                  json_pack("{so sf}", "latency_ns", json_count(probe.latency_ns),
                            "bytes_per_second", probe.bytes_per_second),
                  err);
}

json_t *rank_leave(struct agent_host *host, const json_t *request, struct error *err)
{
    if (host->comm == NULL)
        return refuse(err);
    comm_leave(host->comm);
    json_t *reply = settle(host, json_object(), err);
    if (host->comm != NULL)
        comm_destroy(host->comm);
    host->comm = NULL;
    return reply;
}
