#include "fuzz/fuzz.h"
#include "sim/disk.h"

struct sim *stored_stream(void)
{
    struct sim *sim = sim_create(
        1, "sender_to_broker.message_size=50 sender_to_broker.max_concurrent_batches=64 "
           "broker.concurrent_writes=1 broker.concurrent_rdma_pulls=64 broker.memory_limit=64MiB "
           "pipeline.total_data_bytes=2001 sender.on_eof=keep_open receiver.output=file "
           "pipeline.reconnect_timeout=0");
    sim->is_tampered = true;
    sim_start_pipeline(sim);
    sim_expect_exit(sim->sender, 0);
    sim_stop(sim->receiver);
    sim_expect_exit(sim_start(sim, SIM_SENDER, ""), 0);
    sim_stop(sim->broker);
    return sim;
}

struct contents *stored_file(struct sim *sim, const char *name)
{
    char path[128];
    text_format(path, sizeof(path), SIM_LOG_DIR "/default/%s", name);
    return &sim_look_up(&sim->broker->cores->mount, path)->live;
}

void use_stored_stream(struct sim *sim)
{
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "");
    sim_start(sim, SIM_RECEIVER, "receiver.name=first receiver.lag=block");
    sim_start(sim, SIM_RECEIVER, "receiver.name=middle receiver.from=22");
    sim_run_for(sim, 100 * MILLISECOND);
    sim_start(sim, SIM_SENDER, "sender.on_eof=end");
    sim_run_for(sim, 100 * MILLISECOND);
    sim_stop(sim->broker);
    sim_start(sim, SIM_BROKER, "broker.retention.bytes=1");
    sim_start(sim, SIM_RECEIVER, "receiver.name=viewer receiver.lag=skip");
    sim_run_for(sim, 100 * MILLISECOND);
    sim_destroy(sim);
}
