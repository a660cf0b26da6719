/* Real daemons that are killed, stopped or refused, on the transport that is named. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define COMMON " sender_to_broker.message_size=16KiB pipeline.peer_timeout=3s "
#define NO_PERSIST "broker.forward_strategy=passthrough broker.passthrough_persist=false"
#define NOBODY 65534

enum {
    SENDER,
    BROKER,
    RECEIVER
};

struct accident {
    const char *name;
    unsigned victim;
    int signal;
    const char *settings;
    const char *news; /* which both of the others must print */
};

static const struct accident accidents[] = {
    { "sender_killed", SENDER, SIGKILL, "", "lost the sender" },
    { "sender_frozen", SENDER, SIGSTOP, "", "lost the sender: the peer was silent for 3 s" },
    { "sender_terminated", SENDER, SIGTERM, "", "the sender was stopped" },
    { "broker_killed", BROKER, SIGKILL, "", "lost the broker" },
    { "broker_frozen", BROKER, SIGSTOP, "", "lost the broker: the peer was silent for 3 s" },
    { "broker_terminated", BROKER, SIGTERM, "", "the broker was stopped" },
    { "receiver_killed", RECEIVER, SIGKILL, "receiver.lag=block", "lost receiver default" },
    { "receiver_frozen", RECEIVER, SIGSTOP, "receiver.lag=block",
      "lost receiver default: the peer was silent" },
    { "receiver_terminated", RECEIVER, SIGTERM, "", "the receiver was stopped" },
    { "passthrough_sender_killed", SENDER, SIGKILL, NO_PERSIST, "lost the sender" },
    { "passthrough_receiver_killed", RECEIVER, SIGKILL, NO_PERSIST, "lost receiver default" },
};

/* The input is a FIFO that the test holds open, so the accident always comes mid-stream. */
static void the_others_say_so_and_none_exits_0_with_data_missing(void **state)
{
    const struct accident *accident = *state;
    static const char data[50000] = "weir";
    char settings[256];
    struct process *daemons[3];
    assert_int_equal(mkfifo("input", 0600), 0);
    daemons[BROKER] =
        start_broker(text_format(settings, sizeof(settings), COMMON "%s", accident->settings));
    daemons[RECEIVER] =
        spawn("sinkd %s receiver.output=output %s", address_of(daemons[BROKER]), settings);
    daemons[SENDER] = spawn("srcd %s sender.input=input %s", address_of(daemons[BROKER]), settings);
    int input = open("input", O_RDWR | O_CLOEXEC);
    assert_int_equal(write(input, data, sizeof(data)), sizeof(data));
    await_counter(daemons[RECEIVER], COUNTER_bytes_delivered, sizeof(data));

    struct process *victim = daemons[accident->victim];
    kill(victim->pid, accident->signal);
    for (unsigned i = 0; i < COUNT_OF(daemons); i++)
        if (daemons[i] != victim)
            await_message(daemons[i], accident->news);
    /* To any other, it could cancel the stop that LeakSanitizer waits for as the process exits. */
    if (accident->signal == SIGSTOP)
        kill(victim->pid, SIGCONT);
    assert_int_equal(write(input, data, sizeof(data)), sizeof(data));
    close(input);

    bool persists = strcmp(accident->settings, NO_PERSIST) != 0;
    bool is_durable = accident->victim == RECEIVER && persists;
    int killed = 128 + SIGKILL;
    expect_exit(daemons[RECEIVER],
                victim == daemons[RECEIVER] && accident->signal == SIGKILL ? killed : 1);
    expect_exit(daemons[SENDER],
                victim == daemons[SENDER] && accident->signal == SIGKILL ? killed : !is_durable);
    if (persists)
        check_contains(output_of(run(0, "weir log verify log")),
                       is_durable ? "ok, ended" : "ok, open");
}

static void a_daemon_that_was_paused_does_not_blame_its_peer(void **state)
{
    struct process *broker = start_broker("pipeline.peer_timeout=1h");
    struct process *receiver = spawn("sinkd %s" COMMON, address_of(broker));
    await_counter(receiver, COUNTER_stall, STALL_NO_SENDER);
    kill(receiver->pid, SIGSTOP);
    await_silence(receiver, 4 * SECOND);
    kill(receiver->pid, SIGCONT);
    run(0, "srcd %s pipeline.total_data_bytes=1" COMMON, address_of(broker));
    expect_exit(receiver, 0);
}

static void become_ordinary_user(void)
{
    const struct rlimit usual = { 8 * MIB, 8 * MIB };
    setrlimit(RLIMIT_MEMLOCK, &usual);
    if (geteuid() == 0 && (chmod(".", 0777) < 0 || setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 ||
                           setuid(NOBODY) < 0))
        _exit(126);
}

static void only_verbs_needs_locked_memory(void **state)
{
    static const char *const programs[] = { "brokerd", "sinkd", "srcd" };
    if (strcmp(test_scheme, "verbs") == 0) {
        for (size_t i = 0; i < COUNT_OF(programs); i++) {
            before_next_exec = become_ordinary_user;
            const char *errors =
                errors_of(run(2, "%s broker.address=verbs://%s:7470", programs[i], test_host()));
            check_contains(errors, i == 0 ? "the pools need 174 MiB" : "the pools need 33.2 MiB");
            check_contains(errors, "limit is 8 MiB. Raise it (\"ulimit -l unlimited\"");
        }
    }
    /* With the default pools where nothing is pinned, and with ones that fit where it is. */
    const char *shape = strcmp(test_scheme, "verbs") == 0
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

static void an_address_that_cannot_be_used_is_refused_at_start(void **state)
{
    struct process *broker = start_broker("");
    check_contains(errors_of(run(2, "brokerd %s", address_of(broker))), "Address already in use");
    if (strcmp(test_scheme, "verbs") == 0)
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
    await_counter(receiver, COUNTER_stall, STALL_OUTPUT);
    kill(receiver->pid, SIGTERM);
    expect_exit(receiver, 1);
}

int main(int argc, char *argv[])
{
    struct CMUnitTest tests[COUNT_OF(accidents) + 5] = {
        [COUNT_OF(accidents)] = process_test(only_verbs_needs_locked_memory),
        process_test(a_daemon_that_was_paused_does_not_blame_its_peer),
        process_test(an_address_that_cannot_be_used_is_refused_at_start),
        process_test(an_output_that_fails_ends_only_its_receiver),
        process_test(a_daemon_that_is_blocked_on_a_fifo_still_stops),
    };
    for (size_t i = 0; i < COUNT_OF(accidents); i++)
        tests[i] = (struct CMUnitTest){ accidents[i].name,
                                        the_others_say_so_and_none_exits_0_with_data_missing,
                                        scratch_enter, processes_leave, (void *)&accidents[i] };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
