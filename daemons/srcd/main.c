#include "base/diag.h"
#include "base/units.h"
#include "client/sender/needs.h"
#include "client/sender/sender.h"
#include "daemon/daemon.h"
#include "daemon/endpoints.h"

static struct sender_setup setup;

/* With one rail, the link itself tells which address faces the broker. */
static void face_each_rail(void)
{
    const struct rail_plan *plan = &setup.broker;
    for (unsigned i = 0; rail_plan_count(plan) > 1 && i < rail_plan_count(plan); i++) {
        struct endpoint *endpoint = &setup.direct_addresses.items[setup.direct_addresses.count++];
        endpoint->transport = plan->transport;
        endpoint->address.host[0] = '\0';
        endpoints_find_local(plan, i, &endpoint->address);
    }
}

static int check_direct_addresses(const struct conf *conf, bool is_real, struct error *err)
{
    const struct endpoint *endpoints = setup.direct_addresses.items;
    if (conf->sender.address[0] == '\0') {
        face_each_rail();
        return 0;
    }
    if (endpoints_resolve(&setup.direct_addresses, conf, "sender.address", is_real, err) < 0)
        return error_code(err);
    for (unsigned i = 0; i < setup.direct_addresses.count; i++) {
        if (endpoints[i].transport != endpoints[0].transport)
            error_format(err, -EINVAL, "these are the rails of one link; give them one scheme");
        else if (endpoint_check_trust(&endpoints[i], conf, err) == 0)
            continue;
        return conf_blame(conf, "sender.address", err);
    }
    return 0;
}

static int check_input_is_chosen(const struct conf *conf, struct error *err)
{
    if (!conf_generates(&conf->sender) || conf_is_set(conf, "sender.input") ||
        conf_is_set(conf, "pipeline.total_data_bytes") || conf->sender.duration_ns != FOREVER)
        return 0;
    return error_set(
        err, -EINVAL,
        "there is no input; write srcd FILE, srcd - or srcd -- COMMAND, or set sender.input. "
        "For generated test data, set it to \"generate\"");
}

static int check(const struct conf *conf, bool is_real, struct error *err)
{
    if (endpoints_plan_rails(&setup.broker, conf, sender_rail_keys, is_real, err) < 0 ||
        check_direct_addresses(conf, is_real, err) < 0 || input_check(conf, err) < 0)
        return error_code(err);
    const struct needs needs =
        sender_needs(conf, setup.broker.transport, rail_plan_count(&setup.broker));
    if (endpoint_check_locked(setup.broker.transport, needs.locked_bytes, err) < 0)
        return error_code(err);
    return check_input_is_chosen(conf, err);
}

static void find_nics(struct nic_list *nics)
{
    endpoints_find_nics(&setup.broker, nics);
}

static int start(struct daemon_core *core, struct error *err)
{
    const struct conf *conf = core->host.conf;
    const struct hop_conf *hop = &conf->sender_to_broker;
    char broker[STATS_FACT_BYTES];
    address_format_list(broker, sizeof(broker), &setup.broker.remotes);
    struct sender *sender = NULL;
    setup.host = &core->host;
    cell_set(&stats_file(core->host.stats)->cores[0].streams, 1);
    if (input_open(&setup.input, core->host.core, conf, err) < 0)
        return error_code(err);
    if (sender_start(&sender, &setup, err) < 0) {
        setup.input->ops->destroy(setup.input);
        return error_code(err);
    }
    core->role = sender;
    stats_set_fact(core->host.stats, FACT_address, broker);
    diag_info("stream %s: sending %s to %s by %s, in batches of %" PRIu32 " x %s, window %" PRIu32,
              conf->pipeline.stream, setup.input->name, broker,
              transfer_mode_names[hop->transfer_mode], hop->messages_per_batch,
              format_size(hop->message_size).text, hop->max_concurrent_batches);
    return 0;
}

static void stop(struct daemon_core *core)
{
    sender_stop(core->role);
}

static void release(struct daemon_core *core)
{
    sender_release(core->role);
}

static void destroy(struct daemon_core *core)
{
    setup.input->ops->destroy(setup.input);
    sender_destroy(core->role);
}

int main(int argc, char *argv[])
{
    static const struct daemon_def def = {
        .role = ROLE_SENDER,
        .summary = "Sends one stream to a Weir broker, and exits once all of it is durable.",
        .example = "srcd -c weir.conf run.dat",
        .file_key = "sender.input",
        .check = check,
        .find_nics = find_nics,
        .start = start,
        .stop = stop,
        .release = release,
        .destroy = destroy,
    };
    return daemon_main(&def, argc, argv);
}
