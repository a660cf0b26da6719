/* Real daemons that are killed, paused, stopped or refused, on the transport that is named. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/confine.h"
#include "support/process.h"

#define COMMON " sender_to_broker.message_size=16KiB pipeline.peer_timeout=3s "
#define PASSTHROUGH "broker.forward_strategy=passthrough "
#define NO_PERSIST PASSTHROUGH "broker.passthrough_persist=false "
#define IMPATIENT NO_PERSIST "pipeline.reconnect_timeout=1s"
#define HALF ((size_t)50000)

enum {
    SENDER,
    BROKER,
    RECEIVER
};

struct fault {
    const char *name;
    unsigned victim;
    int signal;
    const char *settings;
    const char *news; /* which both of the others must print */
};

static const struct fault faults[] = {
    { "sender_killed", SENDER, SIGKILL, "", "lost the sender" },
    { "sender_frozen", SENDER, SIGSTOP, "", "lost the sender: the peer was silent for 3 s" },
    { "sender_terminated", SENDER, SIGTERM, "", NULL },
    { "broker_killed", BROKER, SIGKILL, "", "lost the broker" },
    { "broker_frozen", BROKER, SIGSTOP, "", "lost the broker: the peer was silent for 3 s" },
    { "broker_terminated", BROKER, SIGTERM, "", "the broker was stopped" },
    { "receiver_killed", RECEIVER, SIGKILL, "receiver.lag=block", "lost receiver default" },
    { "receiver_frozen", RECEIVER, SIGSTOP, "receiver.lag=block",
      "lost receiver default: the peer was silent" },
    { "receiver_terminated", RECEIVER, SIGTERM, "", "the receiver was stopped" },
    { "passthrough_sender_killed", SENDER, SIGKILL, PASSTHROUGH, "lost the sender" },
    { "no_log_broker_killed", BROKER, SIGKILL, NO_PERSIST, "lost the broker" },
    { "no_log_sender_killed", SENDER, SIGKILL, IMPATIENT, "lost the sender" },
    { "no_log_receiver_killed", RECEIVER, SIGKILL, IMPATIENT, "lost receiver default" },
};

static struct process *start_peer(unsigned role, struct process *broker, const char *settings)
{
    return spawn(role == SENDER ? "srcd %s sender.input=fifo sender.on_eof=keep_open %s"
                                : "sinkd %s receiver.output=output %s",
                 address_of(broker), settings);
}

/* The input is a FIFO that the test holds open, so the fault always comes mid-stream. */
static void the_others_say_so_and_the_stream_goes_on(void **state)
{
    const struct fault *fault = *state;
    char settings[256];
    struct process *daemons[3];
    make_input("input", 2 * HALF);
    char *data = file_read("input", NULL);
    assert_int_equal(mkfifo("fifo", 0600), 0);
    daemons[BROKER] =
        start_broker(text_format(settings, sizeof(settings), COMMON "%s", fault->settings));
    daemons[RECEIVER] = start_peer(RECEIVER, daemons[BROKER], settings);
    daemons[SENDER] = start_peer(SENDER, daemons[BROKER], settings);
    int fifo = open("fifo", O_RDWR | O_CLOEXEC);
    assert_int_equal(write(fifo, data, HALF), HALF);
    await_counter(daemons[RECEIVER], COUNTER_bytes_delivered, HALF);
    await_counter(daemons[SENDER], COUNTER_bytes_acknowledged, HALF);

    struct process **victim = &daemons[fault->victim];
    kill((*victim)->pid, fault->signal);
    for (unsigned i = 0; i < COUNT_OF(daemons); i++)
        if (i != fault->victim && fault->news != NULL)
            await_message(daemons[i], fault->news);
    if (strcmp(fault->settings, IMPATIENT) == 0) {
        expect_exit(daemons[fault->victim == SENDER ? RECEIVER : SENDER], 1);
    } else {
        /* All that a pipe which stays open has given is durable, so its sender has done well. */
        if (fault->signal == SIGTERM)
            expect_exit(*victim, fault->victim == RECEIVER);
        if (fault->signal == SIGSTOP)
            kill((*victim)->pid, SIGCONT);
        else if (fault->victim == BROKER)
            *victim = restart_broker(*victim, settings);
        else if (await_exit(*victim) >= 0)
            *victim = start_peer(fault->victim, daemons[BROKER], settings);
        assert_int_equal(write(fifo, data + HALF, HALF), HALF);
        await_counter(daemons[SENDER], COUNTER_bytes_acknowledged,
                      fault->victim == SENDER && fault->signal != SIGSTOP ? HALF : 2 * HALF);
        run(0, "weir stream end %s", address_of(daemons[BROKER]));
        expect_exit(daemons[SENDER], 0);
        /* Nobody can tell what a sender that was killed had read. */
        expect_exit(daemons[RECEIVER], fault->victim == SENDER && fault->signal == SIGKILL ? 3 : 0);
        assert_same_files("output", "input");
    }
    close(fifo);
    free(data);
}

/* Each batch is one pull, so the counters tell whether one is in flight. */
static void pause_within_a_pull(struct process *receiver)
{
    for (;; kill(receiver->pid, SIGCONT)) {
        int status = 0;
        await_counter(receiver, COUNTER_pulls, counter_of(receiver, COUNTER_pulls) + 1);
        kill(receiver->pid, SIGSTOP);
        assert_true(waitpid(receiver->pid, &status, WUNTRACED) > 0 && WIFSTOPPED(status));
        if (counter_of(receiver, COUNTER_pulls) > counter_of(receiver, COUNTER_batches_received))
            return;
    }
}

/* The receiver is given up on, and the buffer carries other bytes, before its pull goes on. */
static void a_late_pull_never_gives_wrong_bytes(void **state)
{
    static const char *const zerocopy_senders[] = { "", PASSTHROUGH };
    /* On shm, a larger batch would be mapped and not pulled. */
    uint64_t batch_bytes = test_is_on_verbs() || strcmp(test_scheme, "shm") == 0 ? 64 * KIB : MIB;
    for (size_t i = 0; i < COUNT_OF(zerocopy_senders); i++) {
        char settings[512];
        assert_int_equal(shell("rm -rf log output"), 0);
        text_format(
            settings, sizeof(settings),
            "%s receiver.lag=block pipeline.verify_checksums=false "
            "pipeline.total_data_bytes=1PiB sender_to_broker.message_size=%" PRIu64
            " sender_to_broker.messages_per_batch=1 sender_to_broker.max_concurrent_batches=2 "
            "pipeline.peer_timeout=3s",
            zerocopy_senders[i], batch_bytes);
        struct process *broker = start_broker(settings);
        struct process *receiver =
            spawn("sinkd %s receiver.output=output %s pipeline.peer_timeout=1h", address_of(broker),
                  settings);
        await_counter(receiver, COUNTER_links, 1);
        struct process *sender = spawn("srcd %s %s", address_of(broker), settings);
        pause_within_a_pull(receiver);
        await_counter(broker, COUNTER_links_lost, 1);
        await_counter(sender, COUNTER_bytes_acknowledged,
                      counter_of(sender, COUNTER_bytes_acknowledged) + 12 * batch_bytes);
        kill(receiver->pid, SIGCONT);
        await_counter(receiver, COUNTER_links_lost, 1);
        end_process(sender, SIGTERM);
        run(0, "weir stream end %s", address_of(broker));
        expect_exit(receiver, 3); /* for the input that was cut short */
        make_generated("expected", counter_of(broker, COUNTER_bytes_durable));
        assert_same_files("output", "expected");
        end_process(broker, SIGTERM);
    }
}

static void a_daemon_that_was_paused_does_not_blame_its_peer(void **state)
{
    struct process *broker = start_broker("pipeline.peer_timeout=1h");
    struct process *receiver = spawn("sinkd %s" COMMON, address_of(broker));
    await_stall(receiver, STALL_NO_SENDER);
    kill(receiver->pid, SIGSTOP);
    await_silence(receiver, 4 * SECOND);
    kill(receiver->pid, SIGCONT);
    run(0, "srcd %s pipeline.total_data_bytes=1" COMMON, address_of(broker));
    expect_exit(receiver, 0);
}

static void only_verbs_needs_locked_memory(void **state)
{
    static const char *const programs[] = { "brokerd", "sinkd", "srcd" };
    if (test_is_on_verbs()) {
        for (size_t i = 0; i < COUNT_OF(programs); i++) {
            before_next_exec = become_ordinary_user;
            const char *errors =
                errors_of(run(2, "%s broker.address=verbs://%s:7470", programs[i], test_host()));
            check_contains(errors, i == 0 ? "the pools need 174 MiB" : "the pools need 33.2 MiB");
            check_contains(errors, "limit is 8 MiB. Raise it (\"ulimit -l unlimited\"");
        }
    }
    /* With the default pools where nothing is pinned, and with ones that fit where it is. */
    const char *shape = test_is_on_verbs()
                            ? "sender_to_broker.message_size=8KiB pipeline.total_data_bytes=1MB"
                            : "pipeline.total_data_bytes=100MB";
    before_next_exec = become_ordinary_user;
    struct process *broker = start_broker(shape);
    before_next_exec = become_ordinary_user;
    struct process *receiver = spawn("sinkd %s %s", address_of(broker), shape);
    before_next_exec = become_ordinary_user;
    run(0, "srcd %s %s", address_of(broker), shape);
    expect_exit(receiver, 0);
}

/* The broker has room for one such stream: on verbs in its 8 MiB of locked memory. */
static void a_sender_waits_for_memory_unless_it_can_never_fit(void **state)
{
    const char *shape = "sender_to_broker.message_size=128KiB pipeline.reconnect_timeout=forever";
    make_input("input", HALF);
    assert_int_equal(mkfifo("fifo", 0600), 0);
    before_next_exec = test_is_on_verbs() ? become_ordinary_user : NULL;
    struct process *broker = start_broker(test_is_on_verbs() ? "sender_to_broker.message_size=8KiB"
                                                             : COMMON "broker.memory_limit=8MiB");
    struct process *first = start_peer(SENDER, broker, shape);
    await_message(broker, "attached at");
    struct process *waiter = spawn("srcd %s pipeline.stream=second sender.input=input "
                                   "sender.on_eof=keep_open %s",
                                   address_of(broker), shape);
    await_message(waiter, test_is_on_verbs() ? "locked memory, but" : "memory, but");
    check_contains(errors_of(run(1,
                                 "srcd %s pipeline.stream=third pipeline.total_data_bytes=1GB "
                                 "%s sender_to_broker.max_concurrent_batches=32",
                                 address_of(broker), shape)),
                   "which is only 8 MiB in all");
    end_process(first, SIGTERM);
    expect_exit(waiter, 0);
    assert_same_files(run(0, "weir log cat log second")->out, "input");
}

static void an_address_that_cannot_be_used_is_refused_at_start(void **state)
{
    struct process *broker = start_broker("");
    check_contains(errors_of(run(2, "brokerd %s", address_of(broker))), "Address already in use");
    if (test_is_on_verbs())
        check_contains(errors_of(run(2, "brokerd pipeline.network_protocol=verbs")), test_host());
}

static void an_output_that_fails_ends_only_its_receiver(void **state)
{
    struct process *broker = start_broker("");
    struct process *receiver =
        spawn("sinkd %s receiver.output=/dev/full" COMMON, address_of(broker));
    run(0, "srcd %s pipeline.total_data_bytes=1MB" COMMON, address_of(broker));
    check_contains(errors_of(finished(receiver, 1)),
                   "cannot write /dev/full: No space left on device");
    await_message(broker, "receiver default says: cannot write /dev/full");
}

static void a_daemon_that_is_blocked_on_a_fifo_still_stops(void **state)
{
    assert_int_equal(mkfifo("unread", 0600), 0);
    struct process *broker = start_broker("");
    struct process *receiver = spawn("sinkd %s receiver.output=unread" COMMON, address_of(broker));
    run(0, "srcd %s pipeline.total_data_bytes=1MB" COMMON, address_of(broker));
    await_stall(receiver, STALL_OUTPUT);
    kill(receiver->pid, SIGTERM);
    expect_exit(receiver, 1);
}

int main(int argc, char *argv[])
{
    struct CMUnitTest tests[COUNT_OF(faults) + 7] = {
        [COUNT_OF(faults)] = process_test(only_verbs_needs_locked_memory),
        process_test(a_sender_waits_for_memory_unless_it_can_never_fit),
        process_test(a_late_pull_never_gives_wrong_bytes),
        process_test(a_daemon_that_was_paused_does_not_blame_its_peer),
        process_test(an_address_that_cannot_be_used_is_refused_at_start),
        process_test(an_output_that_fails_ends_only_its_receiver),
        process_test(a_daemon_that_is_blocked_on_a_fifo_still_stops),
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        tests[i] = (struct CMUnitTest){ faults[i].name, the_others_say_so_and_the_stream_goes_on,
                                        scratch_enter, processes_leave, (void *)&faults[i] };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
