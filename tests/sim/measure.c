#include "sim/measure.h"

#include "daemon/allocate.h"
#include "stats/json.h"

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
        json_t *daemon = json_pack("{so}", "stats", stats_to_full_json(stats_file(node->stats)));
        sample_add_daemon(&samples[1], roles[node->role], daemon);
        json_decref(daemon);
    }
    period_init(&period, &sim->sender->conf, fanout, &samples[0], &samples[1]);
    free(samples);
    return period;
}
