/* Control messages in every direction: each edit changes one, or puts frames of its own into it. */
#include "fuzz/fuzz.h"
#include "sim/stories.h"

static struct fuzz_case input;
static uint64_t untouched_count;

static size_t tamper(struct sim *sim, uint8_t *message, size_t bytes)
{
    while (input.bytes > 0 && untouched_count == 0) {
        uint64_t choice = case_take(&input, 1);
        if (choice < 160) {
            case_edit(&input, message, bytes);
        } else if (choice < 176) {
            bytes = 1 + case_take(&input, 2) % bytes;
        } else if (bytes < CHANNEL_MESSAGE_BYTES - KIB) {
            struct frame_writer writer = { message + bytes, message + CHANNEL_MESSAGE_BYTES };
            size_t body_bytes = 2 * case_take(&input, 1);
            memset(frame_body(&writer), 0, body_bytes);
            for (uint64_t edits = body_bytes > 0 ? case_take(&input, 1) % 8 : 0; edits > 0; edits--)
                case_edit(&input, frame_body(&writer), body_bytes);
            frame_commit(&writer, (enum frame_type)(choice % 40), body_bytes);
            bytes = (size_t)(writer.at - message);
        }
        untouched_count = case_take(&input, 1) % 64;
    }
    untouched_count -= untouched_count > 0;
    return bytes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    input = (struct fuzz_case){ data, bytes };
    uint64_t strategy = case_take(&input, 1) % STRATEGY_COUNT;
    uint64_t flags = case_take(&input, 1);
    uint64_t mode = strategy >= FIRST_PASSTHROUGH ? 1 + flags % 2 : flags % MODE_COUNT;
    untouched_count = case_take(&input, 1);
    struct sim *sim =
        sim_create(1,
                   "%s sender_to_broker.transfer_mode=%s sender_to_broker.message_size=50 "
                   "sender_to_broker.max_concurrent_batches=3 pipeline.total_data_bytes=1001 "
                   "pipeline.verify_checksums=%s receiver.lag=%s receiver.output=file "
                   "broker.memory_limit=64MiB "
                   "pipeline.peer_timeout=1s pipeline.reconnect_timeout=1s",
                   strategy_settings[strategy], transfer_mode_names[mode],
                   flags & 4 ? "true" : "false", lag_policy_names[flags / 16 % LAG_POLICY_COUNT]);
    sim->has_key = (flags & 8) != 0;
    sim->is_tampered = true;
    sim->tamper = tamper;
    sim_start_pipeline(sim);
    sim_run_for(sim, 2 * SECOND);
    sim_destroy(sim);
    return 0;
}
