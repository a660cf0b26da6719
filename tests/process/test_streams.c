/* weir stream, on a live broker. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define SMALL " sender_to_broker.message_size=1000 pipeline.total_data_bytes=500000 "

static struct process *broker;

static struct process *ask(int status, const char *words)
{
    return run(status, "weir stream %s %s", words, address_of(broker));
}

static json_int_t stat_number(const char *path)
{
    json_t *status = json_loads(output_of(ask(0, "stat --json")), 0, NULL);
    json_int_t number = json_integer_value(json_at(status, path));
    json_decref(status);
    return number;
}

static void list_and_stat_show_streams_and_cursors(void **state)
{
    broker = start_broker("");
    assert_string_equal(output_of(ask(0, "list --json")), "[]\n");
    run(0, "srcd %s pipeline.stream=done" SMALL, address_of(broker));
    run(0, "srcd %s sender.on_eof=keep_open" SMALL, address_of(broker));
    struct process *receiver =
        spawn("sinkd %s receiver.name=archive receiver.output=output", address_of(broker));
    await_counter(receiver, COUNTER_bytes_delivered, 500000);
    end_process(receiver, SIGTERM);
    run(0, "srcd %s sender.on_eof=keep_open" SMALL, address_of(broker));
    end_process(broker, SIGTERM);
    broker = restart_broker(broker, "");
    await_counter(spawn("sinkd %s pipeline.stream=awaited", address_of(broker)), COUNTER_links, 1);

    const char *table = output_of(ask(0, "list"));
    check_contains(table, "\nawaited              absent             0               0");
    check_contains(table, "\ndefault              open            1000         1000000");
    check_contains(table, "\ndone                 ended            500          500000");
    /* A receiver counts while it is attached. */
    check_contains(table, "no         1    0 -                    -\ndefault");
    check_contains(strstr(table, "\ndefault"), "no         0    0 2");
    assert_true(strstr(table, "no         0    0 2") < strstr(table, "\ndone"));
    check_contains(output_of(ask(0, "stat")),
                   "archive              no       yes             500          500000    488 KiB");
    assert_int_equal(stat_number("end.position"), 1000);
    check_contains(errors_of(ask(1, "stat other")), "there is no stream other");
    check_contains(errors_of(ask(2, "stat ../log")), "is not a name");
    check_contains(errors_of(ask(2, "delete")), "write weir stream list");
    check_contains(errors_of(ask(2, "--unheard-of")), "see weir stream --help");
    end_process(broker, SIGTERM);
    check_contains(errors_of(ask(1, "list")), "check that the broker runs there");
}

static void end_needs_a_stream_that_no_sender_will_end(void **state)
{
    assert_int_equal(mkfifo("fifo", 0600), 0);
    broker = start_broker("");
    check_contains(errors_of(ask(1, "end")), "there is no such stream");
    struct process *receiver = spawn("sinkd %s receiver.output=output", address_of(broker));
    struct process *sender =
        spawn("srcd %s sender.input=fifo sender.linger=1h", address_of(broker));
    int fifo = open("fifo", O_WRONLY | O_CLOEXEC);
    assert_int_equal(write(fifo, "held", 4), 4);
    await_message(broker, "attached at position 0");
    await_stall(sender, STALL_INPUT);
    check_contains(errors_of(ask(1, "end")), "its sender will end it");

    end_process(sender, SIGTERM);
    assert_int_equal(sender->exit_status, 1);
    const char *news = errors_of(ask(0, "end"));
    check_contains(news, "its last input was cut short");
    check_contains(news, "has ended at position 1 (byte 4)");
    check_contains(errors_of(finished(receiver, 3)), "it has a gap at position 1 (byte 4)");
    assert_file_holds("output", "held");
    ask(0, "end");
    check_contains(output_of(run(0, "weir log list log")), "ended");
    close(fifo);
}

static void end_fails_if_the_sender_leaves_before_it_has_finished(void **state)
{
    broker = start_broker("broker.retention.bytes=1MiB");
    struct process *sender =
        spawn("srcd %s sender.on_eof=keep_open" SMALL "pipeline.total_data_bytes=1PiB",
              address_of(broker));
    await_counter(sender, COUNTER_bytes_acknowledged, 1);
    struct process *request = spawn("weir stream end %s", address_of(broker));
    await_message(sender, "an operator is ending it");
    end_process(sender, SIGTERM);
    check_contains(errors_of(finished(request, 1)), "so the stream stays open");
    check_contains(output_of(ask(0, "stat")), "state   open");
}

static void delete_removes_a_stream_that_nobody_uses(void **state)
{
    broker = start_broker("");
    check_contains(errors_of(ask(1, "delete default")), "there is no such stream");
    run(0, "srcd %s sender.on_eof=keep_open" SMALL, address_of(broker));
    struct process *receiver = spawn("sinkd %s receiver.output=output", address_of(broker));
    await_counter(receiver, COUNTER_bytes_delivered, 500000);
    check_contains(errors_of(ask(1, "delete default")), "it has a receiver attached");

    /* One that was away meanwhile must not take the next stream of that name for its own. */
    kill(receiver->pid, SIGSTOP);
    end_process(broker, SIGKILL);
    broker = restart_broker(broker, "");
    ask(0, "delete default");
    assert_int_equal(access("log/default", F_OK), -1);
    run(0, "srcd %s pipeline.total_data_bytes=2MB", address_of(broker));
    kill(receiver->pid, SIGCONT);
    check_contains(errors_of(finished(receiver, 1)),
                   "had read up to position 500 (byte 500000) is gone");
}

static void a_deletion_that_was_cut_short_is_finished(void **state)
{
    broker = start_broker("");
    run(0, "srcd %s" SMALL, address_of(broker));
    end_process(broker, SIGTERM);
    assert_int_equal(rename("log/default/superblock", "log/default/superblock.deleted"), 0);
    broker = start_broker("");
    assert_string_equal(output_of(ask(0, "list --json")), "[]\n");
    assert_int_equal(access("log/default", F_OK), -1);
}

static void forget_lets_retention_pass_a_cursor(void **state)
{
    broker = start_broker("broker.retention.bytes=200KiB broker.retention.wait_for_receivers=true");
    run(0, "srcd %s sender.on_eof=keep_open pipeline.total_data_bytes=1", address_of(broker));
    struct process *gone =
        spawn("sinkd %s receiver.name=gone receiver.output=gone", address_of(broker));
    await_counter(gone, COUNTER_bytes_delivered, 1);
    check_contains(errors_of(ask(1, "forget default gone")), "receiver gone is attached");
    end_process(gone, SIGTERM);
    for (unsigned i = 0; i < 4; i++)
        run(0, "srcd %s sender.on_eof=%s" SMALL, address_of(broker), i < 3 ? "keep_open" : "end");
    assert_int_equal(stat_number("first.position"), 1);
    check_contains(errors_of(run(1, "sinkd %s receiver.output=output", address_of(broker))),
                   "retention has deleted positions 0 to 0");
    assert_null(strstr(output_of(ask(0, "stat")), "\ndefault "));
    run(0, "sinkd %s receiver.output=output receiver.from=oldest", address_of(broker));
    assert_int_equal(stat_number("first.position"), 1);
    const char *status = output_of(ask(0, "stat"));
    check_contains(status, "retention waits for the cursor of gone; if that receiver is gone for "
                           "good, run \"weir stream forget default gone\"");
    assert_null(strstr(status, "the cursor of default"));

    check_contains(errors_of(ask(1, "forget default other")), "it has no cursor named other");
    ask(0, "forget default gone");
    assert_true(stat_number("first.position") > 1500);
    end_process(broker, SIGTERM);
    check_contains(output_of(run(0, "weir log verify log")),
                   "2001 messages, 2000001 bytes, kept from");
    struct process *refused = run(1, "weir log cat log default");
    check_contains(errors_of(refused), "for what is kept, add --from oldest");
    assert_string_equal(output_of(refused), "");
    run(2, "weir log cat --from newest log default");
    assert_int_equal(shell("tail -c $(wc -c <%1$s) output | cmp - %1$s && test -s %1$s",
                           run(0, "weir log cat --from oldest log default")->out),
                     0);
}

static void a_second_signal_exits_at_once(void **state)
{
    assert_int_equal(mkfifo("unread", 0600), 0);
    broker = start_broker("");
    run(0, "srcd %s pipeline.total_data_bytes=9MB", address_of(broker));
    int unread = open("unread", O_RDWR | O_CLOEXEC);
    struct process *receiver =
        spawn("sinkd %s receiver.output=unread pipeline.peer_timeout=10h", address_of(broker));
    await_counter(receiver, COUNTER_bytes_received, 1);
    kill(receiver->pid, SIGTERM);
    await_message(receiver, "stopping on SIGTERM");
    end_process(receiver, SIGINT);
    assert_int_equal(receiver->exit_status, 1);
    assert_null(strstr(errors_of(receiver), "the receiver was stopped"));
    close(unread);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(list_and_stat_show_streams_and_cursors),
        process_test(end_needs_a_stream_that_no_sender_will_end),
        process_test(end_fails_if_the_sender_leaves_before_it_has_finished),
        process_test(delete_removes_a_stream_that_nobody_uses),
        process_test(a_deletion_that_was_cut_short_is_finished),
        process_test(forget_lets_retention_pass_a_cursor),
        process_test(a_second_signal_exits_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
