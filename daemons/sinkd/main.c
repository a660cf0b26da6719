#include "base/diag.h"
#include "daemon/daemon.h"
#include "daemon/endpoints.h"
#include "sinkd/receiver.h"

static struct receiver_setup setup;

static int check(const struct conf *conf, bool is_real, struct error *err)
{
    const struct hop_conf *hop = &conf->broker_to_receiver;
    bool has_tap = conf->broker.forward_strategy == FORWARD_PASSTHROUGH;
    bool pulls = has_tap || hop->transfer_mode != MODE_RPC_INLINE;
    const struct rail_keys keys = { "receiver.connect", "receiver.bind",
                                    "broker_to_receiver.channels" };
    if (endpoints_plan_rails(&setup.broker, conf, keys, is_real, err) < 0 ||
        output_check(conf, err) < 0)
        return error_code(err);
    const struct transport *transport = setup.broker.transport;
    const struct spread spread = spread_over(rail_plan_count(&setup.broker), hop->channels);
    uint64_t bytes =
        spread_locked_bytes(spread, transport, pulls ? shape_pool_bytes(conf_shape(hop)) : 0);
    return endpoint_check_locked(transport,
                                 bytes + has_tap * spread_locked_bytes(spread, transport, 0), err);
}

static void find_nics(struct nic_list *nics)
{
    endpoints_find_nics(&setup.broker, nics);
}

static int start(struct daemon_core *core, struct error *err)
{
    const struct conf *conf = core->host.conf;
    char broker[STATS_FACT_BYTES];
    address_format_list(broker, sizeof(broker), &setup.broker.remotes);
    setup.host = &core->host;
    cell_set(&stats_file(core->host.stats)->cores[0].streams, 1);
    if (output_open(&setup.output, core->host.core, conf, err) < 0)
        return error_code(err);
    core->role = receiver_start(&setup);
    stats_set_fact(core->host.stats, FACT_address, broker);
    diag_info("stream %s: receiving from %s by %s as receiver %s, and writing %s",
              conf->pipeline.stream, broker,
              transfer_mode_names[conf->broker_to_receiver.transfer_mode], conf->receiver.name,
              setup.output->name);
    return 0;
}

static void stop(struct daemon_core *core)
{
    receiver_stop(core->role);
}

static void destroy(struct daemon_core *core)
{
    setup.output->ops->destroy(setup.output);
    receiver_destroy(core->role);
}

int main(int argc, char *argv[])
{
    static const struct daemon_def def = {
        .summary = "Receives one stream from a Weir broker, and exits at its end.",
        .example = "sinkd -s receiver.output=copy.dat -s broker.address=verbs://10.0.0.1:7470",
        .cores_key = "receiver.cores",
        .check = check,
        .find_nics = find_nics,
        .start = start,
        .stop = stop,
        .destroy = destroy,
    };
    return daemon_main(&def, argc, argv);
}
