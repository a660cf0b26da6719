/* A broker that runs for months: its reloads, its keys, and its record of what happened. */
#include <fcntl.h>
#include <regex.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define SMALL " sender_to_broker.message_size=16KiB "
#define OWN_KEY "pipeline = { key_file = \"own.key\"; };"

static void forget_messages(struct process *process)
{
    assert_int_equal(truncate(process->err, 0), 0);
}

/* Returns what the broker has said of it. */
static const char *reload(struct process *broker, const char *text, const char *outcome)
{
    forget_messages(broker);
    file_write_text("weir.conf", text);
    kill(broker->pid, SIGHUP);
    await_message(broker, outcome);
    return errors_of(broker);
}

static void send_to(struct process *broker, int status, const char *settings)
{
    run(status, "srcd %s pipeline.total_data_bytes=1MiB" SMALL "%s", address_of(broker), settings);
}

static void a_reload_applies_what_it_can_and_names_the_rest(void **state)
{
    file_write_text("weir.conf", "broker = { memory_limit = 4MiB; segment_size = 64KiB; };");
    struct process *broker = start_broker("-c weir.conf broker.retention.age=1d");
    run(1, "srcd %s pipeline.total_data_bytes=8MiB", address_of(broker));
    send_to(broker, 0,
            "pipeline.stream=idle sender_to_broker.max_concurrent_batches=1 "
            "sender_to_broker.messages_per_batch=1");
    run(0, "weir keygen own.key");
    const char *said = reload(broker,
                              "broker = { concurrent_writes = 2; segment_size = 65536; "
                              "retention = { bytes = 200KiB; age = \"1ms\"; }; };" OWN_KEY,
                              "brokerd: reloaded\n");
    check_contains(said, "broker.retention.bytes changes from \"unlimited\" to \"200KiB\"");
    check_contains(said, "warning: broker.concurrent_writes needs a restart");
    check_contains(said, "warning: pipeline.key_file needs a restart");
    assert_null(strstr(said, "broker.segment_size"));
    assert_null(strstr(said, "broker.retention.age"));
    await_message(broker, "stream idle: retention deletes");
    run(0, "srcd %s pipeline.total_data_bytes=8MiB", address_of(broker));
    end_process(broker, SIGTERM);
    expect_exit(broker, 0);
}

static void a_bad_file_or_key_changes_nothing(void **state)
{
    static const char *const faults[][2] = {
        { "pipeline = {", "weir.conf:" },
        { OWN_KEY "broker = { memory_limit = 1MiB; colour = 1; };", "broker.colour" },
        { "pipeline = { key_file = \"new.key\"; }; broker = { memory_limit = 1MiB; "
          "extra_key_files = [\"own.key\", \"missing\"]; };",
          "cannot read missing" },
        { OWN_KEY "broker = { read_key_files = \"own.key\"; };", "which can write" },
        { "broker = { read_key_files = \"new.key\"; };", "set pipeline.key_file" },
    };
    run(0, "weir keygen own.key");
    run(0, "weir keygen new.key");
    file_write_text("weir.conf", OWN_KEY);
    struct process *broker = start_broker("-c weir.conf");
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        check_contains(reload(broker, faults[i][0], "error: not reloaded"), faults[i][1]);
    check_contains(reload(broker, "", "brokerd: reloaded\n"), "pipeline.key_file needs a restart");
    run(2, "weir stream list %s", address_of(broker));
    run(2, "weir stream list %s pipeline.key_file=new.key", address_of(broker));
    run(0, "srcd %s pipeline.key_file=own.key pipeline.total_data_bytes=8MiB", address_of(broker));
}

static void a_configuration_from_a_pipe_is_not_read_twice(void **state)
{
    assert_int_equal(mkfifo("pipe", 0600), 0);
    struct process *broker = spawn("brokerd -c pipe broker.address=127.0.0.1:0");
    file_write_text("pipe", "broker = { retention = { wait_for_receivers = true; }; };");
    await_ready(broker);
    check_contains(reload(broker, "", "error: not reloaded"), "cannot be read twice");
}

static void keys_are_replaced_with_nothing_restarted(void **state)
{
    run(0, "weir keygen own.key");
    run(0, "weir keygen new.key");
    assert_int_equal(shell("cp own.key sender.key && cp own.key receiver.key && mkfifo in"), 0);
    file_write_text("weir.conf", OWN_KEY);
    struct process *broker = start_broker("-c weir.conf broker.forward_strategy=passthrough");
    int input = open("in", O_RDWR | O_CLOEXEC);
    struct process *receiver =
        spawn("sinkd %s out pipeline.key_file=receiver.key" SMALL, address_of(broker));
    struct process *sender =
        spawn("srcd %s in pipeline.key_file=sender.key" SMALL, address_of(broker));
    assert_int_equal(write(input, "old ", 4), 4);
    await_counter(receiver, COUNTER_bytes_delivered, 4);

    check_contains(reload(broker, OWN_KEY "broker = { extra_key_files = \"new.key\"; };",
                          "brokerd: reloaded\n"),
                   "accepting a new key from new.key");
    run(0, "weir stream list %s pipeline.key_file=new.key", address_of(broker));
    assert_int_equal(counter_of(sender, COUNTER_links_lost), 0);
    assert_int_equal(shell("cp new.key sender.key && cp new.key own.key"), 0);
    check_contains(reload(broker, OWN_KEY, "brokerd: reloaded\n"), "whose key was withdrawn");
    await_message(sender, "sender.key holds a new key");

    /* The receiver's file comes late, and is bad at first. */
    await_message(broker, "different keys");
    file_write_text("receiver.key", "half");
    await_message(receiver, "keeping the key that was read before");
    assert_int_equal(shell("cp new.key receiver.key"), 0);
    assert_int_equal(write(input, "new", 3), 3);
    close(input);
    expect_exit(sender, 0);
    expect_exit(receiver, 0);
    assert_file_holds("out", "old new");
}

static void an_agent_takes_up_a_replaced_key(void **state)
{
    static const char command[] =
        "weir run --hosts-file hosts pipeline.total_data_bytes=64KiB" SMALL;
    run(0, "weir keygen own.key");
    run(0, "weir keygen new.key");
    assert_int_equal(shell("cp own.key old.key && mkdir runs && echo 127.0.0.1:7541 >hosts"), 0);
    await_message(
        spawn("weir agent --listen 127.0.0.1:7541 --allow runs pipeline.key_file=own.key"),
        "listening on");
    assert_int_equal(shell("cp new.key own.key"), 0);
    run(2, "%s pipeline.key_file=old.key", command);
    run(0, "%s pipeline.key_file=new.key", command);
}

static void keys_that_only_read_change_nothing(void **state)
{
    static const char *const changes[] = { "end default",        "abort default",
                                           "delete default",     "forget default default",
                                           "gap default",        "forget d* default",
                                           "set default --hold", "retry default workers" };
    run(0, "weir keygen own.key");
    run(0, "weir keygen read.key");
    struct process *broker =
        start_broker("pipeline.key_file=own.key broker.read_key_files=read.key");
    const char *address = address_of(broker);
    send_to(broker, 2, "pipeline.key_file=read.key");
    send_to(broker, 0, "pipeline.key_file=own.key sender.on_eof=keep_open");
    static const char *const cursors[] = {
        "out", "out receiver.name=archive", "discard receiver.group=workers",
        "{stream}.copy pipeline.stream=d* receiver.name=archive"
    };
    for (size_t i = 0; i < COUNT_OF(cursors); i++)
        check_contains(
            errors_of(run(2, "sinkd %s %s pipeline.key_file=read.key" SMALL, address, cursors[i])),
            "a name that starts with \"reader-\"");
    run(0, "sinkd %s discard pipeline.key_file=read.key receiver.until=64" SMALL, address);
    run(0, "sinkd %s out pipeline.key_file=read.key receiver.name=reader-a receiver.until=64" SMALL,
        address);
    run(0, "weir stream list %s pipeline.key_file=read.key", address);
    run(0, "weir stream patterns %s pipeline.key_file=read.key", address);
    char *before =
        strdup(output_of(run(0, "weir stream stat %s pipeline.key_file=read.key", address)));
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        check_contains(
            errors_of(run(2, "weir stream %s %s pipeline.key_file=read.key", changes[i], address)),
            "this key can only read");
    assert_string_equal(
        output_of(run(0, "weir stream stat %s pipeline.key_file=read.key", address)), before);
    await_message(broker, "(key read.key): this key can only read");
    free(before);
    spawn("sinkd %s {stream}.copy pipeline.key_file=read.key pipeline.stream=d* "
          "receiver.name=reader-all" SMALL,
          address);
    await_matches("default.copy", 1);
    run(0, "weir stream end default %s pipeline.key_file=own.key", address);
    run(0, "sinkd %s discard receiver.group=reader-workers pipeline.key_file=read.key" SMALL,
        address);
}

static bool has_line(const char *text, const char *pattern)
{
    regex_t regex;
    assert_int_equal(regcomp(&regex, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB), 0);
    bool is_found = regexec(&regex, text, 0, NULL, 0) == 0;
    regfree(&regex);
    return is_found;
}

#define TIME "^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}\\.[0-9]{3}Z brokerd: "
#define PEER "tcp://127\\.0\\.0\\.1:[0-9]+ \\(user [0-9]+\\)"

static void each_change_is_recorded_with_its_time_and_peer(void **state)
{
    static const char *const lines[] = {
        TIME "stream default: " PEER " asks to forget a cursor: default$",
        TIME "stream default: " PEER " asks to end it$",
        TIME "stream default: " PEER " asks to delete it$",
        TIME "warning: stream default: refused the request of " PEER " to delete it: there is no",
        TIME "stream other: " PEER " asks to abort it$",
        TIME "stream whole: ended at .*; its sender was " PEER "$",
        TIME "stream failed: sender " PEER " asks to abort it$",
    };
    struct process *broker = start_broker("");
    const char *address = address_of(broker);
    send_to(broker, 0, "sender.on_eof=keep_open");
    send_to(broker, 0, "sender.on_eof=keep_open pipeline.stream=other");
    send_to(broker, 0, "pipeline.stream=whole");
    run(1, "srcd %s pipeline.stream=failed" SMALL "-- /bin/ls -d . missing", address);
    run(0, "sinkd %s out receiver.until=64" SMALL, address);
    run(0, "weir stream forget default default %s", address);
    run(0, "weir stream end default %s", address);
    run(0, "weir stream delete default %s", address);
    run(1, "weir stream delete default %s", address);
    run(0,
        "weir stream abort other --reason a\nb\xc2\x85"
        "c\xe2\x80\xa8"
        "d %s",
        address);
    end_process(broker, SIGTERM);
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        if (!has_line(errors_of(broker), lines[i]))
            fail_with("no line matches %s in:\n%s", lines[i], errors_of(broker));
    assert_true(has_line(errors_of(broker), "has aborted it: a.b\\?+c\\?+d$"));
    assert_false(has_line(errors_of(broker), "^[^0-9]"));
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_reload_applies_what_it_can_and_names_the_rest),
        process_test(a_bad_file_or_key_changes_nothing),
        process_test(a_configuration_from_a_pipe_is_not_read_twice),
        process_test(keys_are_replaced_with_nothing_restarted),
        process_test(an_agent_takes_up_a_replaced_key),
        process_test(keys_that_only_read_change_nothing),
        process_test(each_change_is_recorded_with_its_time_and_peer),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
