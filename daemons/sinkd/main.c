/* sinkd joins a receiver to an output, or for a pattern, runs a scheduler of many. */
#include "base/diag.h"
#include "client/receiver/receiver.h"
#include "conf/zeromq.h"
#include "daemon/client_role.h"
#include "daemon/daemon.h"
#include "sinkd/scheduler.h"
#include "sinkd/template.h"
#include "zeromq/output.h"

static struct receiver_setup setup;
static bool has_pattern;
static struct expansion only; /* without a pattern */

static int check(const struct conf *conf, bool is_real, struct error *err)
{
    has_pattern = pattern_has_wildcard(conf->pipeline.stream);
    if (receiver_setup_read(&setup, conf, is_real, err) < 0)
        return error_code(err);
    if (has_pattern)
        return template_check(conf, err);
    template_expand(&only, conf, conf->pipeline.stream);
    if ((!is_real && zeromq_check_host(only.output, false, err) < 0) ||
        (is_real && template_make_folders(conf, &only, err) < 0))
        return conf_blame(conf, "receiver.output", err);
    return output_check(&only.conf, err);
}

static void find_nics(struct nic_list *nics)
{
    destination_find_nics(&setup.broker, nics);
}

static int start_receiver(struct daemon_core *core, struct error *err)
{
    const struct conf *conf = &only.conf;
    struct receiver *receiver = NULL;
    setup.host = client_role_host(&core->host);
    setup.host.conf = conf;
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
    return 0;
}

static int start(struct daemon_core *core, struct error *err)
{
    const struct conf *conf = core->host.conf;
    char broker[STATS_FACT_BYTES];
    destination_format(broker, sizeof(broker), &setup.broker);
    if (has_pattern)
        core->role = scheduler_start(&core->host, &setup);
    else if (start_receiver(core, err) < 0)
        return error_code(err);
    stats_set_fact(core->host.stats, FACT_address, broker);
    gpu_site_state_facts(&setup.broker.gpu_site, core->host.stats);
    stats_set_fact(core->host.stats, FACT_receiver, conf_cursor_name(&conf->receiver));
    diag_info("stream %s: receiving from %s by %s as %s %s%s%s", conf->pipeline.stream, broker,
              transfer_mode_names[conf->broker_to_receiver.transfer_mode],
              conf_is_member(&conf->receiver) ? "a member of group" : "receiver",
              conf_cursor_name(&conf->receiver), has_pattern ? "" : ", and writing ",
              has_pattern ? "" : setup.output->name);
    return 0;
}

static void stop(struct daemon_core *core)
{
    if (has_pattern)
        scheduler_stop(core->role);
    else
        receiver_stop(core->role);
}

static void destroy(struct daemon_core *core)
{
    if (has_pattern) {
        scheduler_destroy(core->role);
        return;
    }
    setup.output->ops->destroy(setup.output);
    receiver_destroy(core->role);
    expansion_destroy(&only);
}

int main(int argc, char *argv[])
{
    static const struct daemon_def def = {
        .role = ROLE_RECEIVER,
        .summary =
            "Receives one stream from a Weir broker, and exits at its end. With a pattern in\n"
            "pipeline.stream, it receives every stream that matches, until it is stopped.",
        .example = "sinkd -c weir.conf copy.dat\n"
                   "  sinkd -c weir.conf -s 'pipeline.stream=run-*' -s receiver.name=archive \\\n"
                   "    'archive/{stream}.dat'",
        .file_key = "receiver.output",
        .more_statuses =
            ",\n3 the stream has a gap or was aborted, or its group has parked a message",
        .check = check,
        .find_nics = find_nics,
        .gpu_site = &setup.broker.gpu_site,
        .start = start,
        .stop = stop,
        .destroy = destroy,
    };
    return daemon_main(&def, argc, argv);
}
