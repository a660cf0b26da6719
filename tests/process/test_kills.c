/* One file's transfer, while its daemons are killed at random and started again. */
#include <signal.h>

#include "base/clock.h"
#include "conf/choices.h"
#include "support/process.h"

/* Slow enough for the transfer to outlast the kills many times over. */
#define CRAWL " sender_to_broker.messages_per_batch=2 sender_to_broker.max_concurrent_batches=3"
#define SPRINT " sender_to_broker.messages_per_batch=128"
#define COMMON                                                                           \
    " sender_to_broker.message_size=1KiB broker.segment_size=256KiB sender.input=input " \
    "receiver.output=output broker_to_receiver.messages_per_batch=61"

enum {
    SENDER,
    BROKER,
    RECEIVER
};

static uint64_t pick(uint64_t below)
{
    static unsigned seed;
    if (seed == 0)
        print_message("seed %u\n", seed = (unsigned)clock_now_ns() | 1);
    return (uint64_t)rand_r(&seed) % below;
}

/* Each broker does things its own way, so that every strategy takes over from every other. */
static struct process *start(unsigned role, struct process *broker)
{
    char settings[512];
    if (role != BROKER)
        return spawn("%s %s" COMMON CRAWL, role == SENDER ? "srcd" : "sinkd", address_of(broker));
    uint64_t strategy = pick(FORWARD_STRATEGY_COUNT);
    text_format(settings, sizeof(settings),
                COMMON CRAWL " broker.forward_strategy=%s broker.ack_timing=%s",
                forward_strategy_names[strategy], ack_timing_names[pick(ACK_TIMING_COUNT)]);
    return broker == NULL ? start_broker(settings) : restart_broker(broker, settings);
}

static void the_output_is_the_input(void **state)
{
    static const enum counter progress[] = { COUNTER_bytes_acknowledged, COUNTER_bytes_received,
                                             COUNTER_bytes_received };
    const char *wanted = getenv("WEIR_KILLS");
    uint64_t kills = test_is_on_verbs() ? 12 : wanted != NULL ? strtoull(wanted, NULL, 10) : 100;
    make_generated("input", (test_is_on_verbs() ? 4 * MIB : kills * 2 * MIB) + 1);
    struct process *daemons[3] = { [BROKER] = start(BROKER, NULL) };
    daemons[SENDER] = start(SENDER, daemons[BROKER]);
    daemons[RECEIVER] = start(RECEIVER, daemons[BROKER]);
    for (uint64_t i = 0; i < kills; i++) {
        /* A third of the kills come while the last victim's successor is still starting. */
        unsigned victim = (unsigned)(i < 3 ? i : pick(3));
        uint64_t moved = counter_of(daemons[victim], progress[victim]);
        if (pick(3) > 0)
            await_counter(daemons[victim], progress[victim], moved + 1 + pick(30000));
        end_process(daemons[victim], SIGKILL);
        assert_int_equal(daemons[victim]->exit_status, 128 + SIGKILL);
        daemons[victim] = start(victim, daemons[BROKER]);
    }
    end_process(daemons[SENDER], SIGKILL);
    assert_int_equal(daemons[SENDER]->exit_status, 128 + SIGKILL);
    run(0, "srcd %s" COMMON SPRINT, address_of(daemons[BROKER]));
    expect_exit(daemons[RECEIVER], 0);
    assert_same_files("output", "input");
    assert_same_files(run(0, "weir log cat log default")->out, "input");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = { process_test(the_output_is_the_input) };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
