#include "sim/measure.h"

#include "daemon/allocate.h"
#include "sim/cluster.h"
#include "stats/json.h"
#include "weir/agent/copies.h"

void sim_start_replicated(struct sim *sim, uint64_t primary_write_ns, uint64_t follower_write_ns)
{
    sim_start_brokers(sim);
    sim_start(sim, SIM_RECEIVER, "");
    sim_run_for(sim, 100 * MILLISECOND);
    struct sim_stream *stream = sim_start(sim, SIM_SENDER, "")->stream;
    while (sim_primary(stream) == NULL)
        sim_run_steps(sim, 1);
    for (struct sim_server *server = sim->servers; server < sim->servers + sim->server_count;
         server++)
        server->disk.write_delay_ns =
            server == sim_primary(stream) ? primary_write_ns : follower_write_ns;
}

struct period sim_measure(struct sim *sim)
{
    static const enum role roles[] = {
        [SIM_SENDER] = ROLE_SENDER, [SIM_BROKER] = ROLE_BROKER, [SIM_RECEIVER] = ROLE_RECEIVER
    };
    struct sample *samples = allocate(2, sizeof(*samples));
    struct fanout fanout = { 0, 1 };
    struct period period;
    for (struct sim_node *node = sim->nodes; node < sim->nodes + sim->node_count; node++) {
        if (node->role != SIM_RECEIVER)
            continue;
        sim_finish_stream(node->stream->sender, node);
        fanout.streams++;
    }
    for (struct sim_node *node = sim->nodes; node < sim->nodes + sim->node_count; node++) {
        json_t *stats = stats_to_full_json(stats_file(node->stats));
        if (node->role == SIM_BROKER && sim->etcd != NULL)
            copies_leave_out_followed(stats, stats_file(node->stats));
        json_t *daemon = json_pack("{so}", "stats", stats);
        sample_add_daemon(&samples[1], roles[node->role], daemon);
        json_decref(daemon);
    }
    period_init(&period, &sim->sender->conf, fanout, &samples[0], &samples[1]);
    free(samples);
    return period;
}
