/* sinkd joins a receiver to an output. */
#include "base/diag.h"
#include "client/receiver/receiver.h"
#include "conf/zeromq.h"
#include "daemon/client_role.h"
#include "daemon/daemon.h"
#include "zeromq/output.h"

static struct receiver_setup setup;

static int check(const struct conf *conf, bool is_real, struct error *err)
{
    if (receiver_setup_read(&setup, conf, is_real, err) < 0)
        return error_code(err);
    if (!is_real && zeromq_check_host(conf->receiver.output, false, err) < 0)
        return conf_blame(conf, "receiver.output", err);
    return output_check(conf, err);
}

static void find_nics(struct nic_list *nics)
{
    destination_find_nics(&setup.broker, nics);
}

static int start(struct daemon_core *core, struct error *err)
{
    const struct conf *conf = core->host.conf;
    char broker[STATS_FACT_BYTES];
    destination_format(broker, sizeof(broker), &setup.broker);
    struct receiver *receiver = NULL;
    setup.host = client_role_host(&core->host);
    cell_set(&stats_file(core->host.stats)->cores[0].streams, 1);
    if (zeromq_is_named(conf->receiver.output)
            ? zeromq_output_open(&setup.output, core->host.core, conf, err) < 0
            : output_open(&setup.output, core->host.core, conf, err) < 0)
        return error_code(err);
    if (receiver_start(&receiver, &setup, err) < 0) {
        setup.output->ops->destroy(setup.output);
        return error_code(err);
    }
    core->role = receiver;
    stats_set_fact(core->host.stats, FACT_address, broker);
    stats_set_fact(core->host.stats, FACT_receiver, conf->receiver.name);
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
        .role = ROLE_RECEIVER,
        .summary = "Receives one stream from a Weir broker, and exits at its end.",
        .example = "sinkd -c weir.conf copy.dat",
        .file_key = "receiver.output",
        .more_statuses = ",\n3 the stream has a gap or was aborted",
        .check = check,
        .find_nics = find_nics,
        .start = start,
        .stop = stop,
        .destroy = destroy,
    };
    return daemon_main(&def, argc, argv);
}
