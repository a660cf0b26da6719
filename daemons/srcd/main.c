#include "base/diag.h"
#include "base/units.h"
#include "daemon/daemon.h"
#include "daemon/endpoints.h"
#include "srcd/sender.h"

static struct sender_setup setup;

/* Each link registers the pool for itself: the broker's, and in passthrough each receiver's. */
static int check_locked_memory(const struct conf *conf, struct error *err)
{
    const struct hop_conf *hop = &conf->sender_to_broker;
    unsigned links = conf_persists(&conf->broker);
    if (conf->broker.forward_strategy == FORWARD_PASSTHROUGH)
        links += conf->broker.passthrough_receivers;
    uint64_t pool_bytes = hop->transfer_mode == MODE_RPC_INLINE
                              ? 0
                              : shape_pool_bytes(conf_shape(hop)) + conf->sender.buffer;
    return endpoint_check_locked(&setup.broker, links * pool_bytes, links * hop->channels, err);
}

static int check(const struct conf *conf, bool is_real, struct error *err)
{
    struct endpoint_list sources = { 0 };
    if (endpoint_of_broker(&setup.broker, conf, "sender.connect", is_real, err) < 0 ||
        (conf->sender.address[0] != '\0' &&
         endpoints_resolve(&sources, conf, "sender.address", is_real, err) < 0))
        return error_code(err);
    setup.source = sources.items[0];
    if (sources.count > 0 && endpoint_check_trust(&setup.source, conf, err) < 0)
        return conf_blame(conf, "sender.address", err);
    return input_check(conf, err) < 0 ? error_code(err) : check_locked_memory(conf, err);
}

static int start(struct daemon_core *core, struct error *err)
{
    const struct conf *conf = core->host.conf;
    const struct hop_conf *hop = &conf->sender_to_broker;
    const struct address_text broker = address_format(&setup.broker.address);
    struct sender *sender = NULL;
    setup.host = &core->host;
    if (input_open(&setup.input, core->host.core, conf, err) < 0)
        return error_code(err);
    if (sender_start(&sender, &setup, err) < 0) {
        setup.input->ops->destroy(setup.input);
        return error_code(err);
    }
    core->role = sender;
    stats_set_fact(core->host.stats, FACT_address, broker.text);
    diag_info("stream %s: sending %s to %s by %s, in batches of %" PRIu32 " x %s, window %" PRIu32,
              conf->pipeline.stream, setup.input->name, broker.text,
              transfer_mode_names[hop->transfer_mode], hop->messages_per_batch,
              format_size(hop->message_size).text, hop->max_concurrent_batches);
    return 0;
}

static void stop(struct daemon_core *core)
{
    sender_stop(core->role);
}

static void destroy(struct daemon_core *core)
{
    setup.input->ops->destroy(setup.input);
    sender_destroy(core->role);
}

int main(int argc, char *argv[])
{
    static const struct daemon_def def = {
        .summary = "Sends one stream to a Weir broker, and exits once all of it is durable.",
        .example = "srcd -s sender.input=run.dat -s broker.address=verbs://10.0.0.1:7470",
        .cores_key = "sender.cores",
        .check = check,
        .start = start,
        .stop = stop,
        .destroy = destroy,
    };
    return daemon_main(&def, argc, argv);
}
