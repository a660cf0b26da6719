/* srcd joins a sender to an input. */
#include "base/diag.h"
#include "base/units.h"
#include "client/sender/sender.h"
#include "conf/zeromq.h"
#include "daemon/client_role.h"
#include "daemon/daemon.h"
#include "daemon/endpoints.h"
#include "daemon/process.h"
#include "zeromq/input.h"

static struct sender_setup setup;
static struct zeromq_input *zeromq; /* which has the sender, if that is the input */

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
    if (sender_setup_read(&setup, conf, is_real, err) < 0 || input_check(conf, err) < 0)
        return error_code(err);
    if (!is_real && zeromq_check_host(conf->sender.input, true, err) < 0)
        return conf_blame(conf, "sender.input", err);
    if (conf->sender.address[0] != '\0')
        endpoints_warn_of_reach(&setup.direct_addresses, "sender.address");
    return check_input_is_chosen(conf, err);
}

static void find_nics(struct nic_list *nics)
{
    destination_find_nics(&setup.broker, nics);
}

static int start_sender(struct sender **sender, const struct conf *conf, struct error *err)
{
    if (zeromq_is_named(conf->sender.input)) {
        process_keep_heap();
        return zeromq_input_start(&zeromq, sender, &setup, err);
    }
    if (input_open(&setup.input, setup.host.core, conf, err) < 0)
        return error_code(err);
    if (sender_start(sender, &setup, err) == 0)
        return 0;
    setup.input->ops->destroy(setup.input);
    return error_code(err);
}

static int start(struct daemon_core *core, struct error *err)
{
    const struct conf *conf = core->host.conf;
    const struct hop_conf *hop = &conf->sender_to_broker;
    char broker[STATS_FACT_BYTES];
    destination_format(broker, sizeof(broker), &setup.broker);
    struct sender *sender = NULL;
    setup.host = client_role_host(&core->host);
    setup.is_held = core->host.is_held;
    cell_set(&stats_file(core->host.stats)->cores[0].streams, 1);
    if (start_sender(&sender, conf, err) < 0)
        return error_code(err);
    core->role = sender;
    stats_set_fact(core->host.stats, FACT_address, broker);
    gpu_site_state_facts(&setup.broker.gpu_site, core->host.stats);
    diag_info("stream %s: sending %s to %s by %s, in batches of %" PRIu32 " x %s, window %" PRIu32,
              conf->pipeline.stream, zeromq != NULL ? conf->sender.input : setup.input->name,
              broker, transfer_mode_names[hop->transfer_mode], hop->messages_per_batch,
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
    if (zeromq != NULL) {
        zeromq_input_destroy(zeromq);
        return;
    }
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
        .gpu_site = &setup.broker.gpu_site,
        .start = start,
        .stop = stop,
        .release = release,
        .destroy = destroy,
    };
    return daemon_main(&def, argc, argv);
}
