/* A broker with several log folders: where streams go, and folders that are not where they were. */
#include <signal.h>
#include <sys/stat.h>

#include "support/process.h"

#define BOTH "broker.log_dir=a,b"
#define SEND "srcd %s sender.input=input pipeline.reconnect_timeout=0 pipeline.stream=%s"

static void send_to(struct process *broker, const char *stream, const char *folder)
{
    run(0, SEND, address_of(broker), stream);
    assert_same_files(run(0, "weir log cat %s %s", folder, stream)->out, "input");
}

static void expect_served(struct process *broker, const char *stream)
{
    run(0, "sinkd %s output receiver.from=start receiver.overwrite=true pipeline.stream=%s",
        address_of(broker), stream);
    assert_same_files("output", "input");
}

static void expect_refusal(const char *settings, const char *part)
{
    check_contains(errors_of(run(2, "brokerd broker.address=127.0.0.1:0 %s", settings)), part);
}

/* Leaves the stream "one" in the folder a, and "two" in b. */
static int make_logs(void **state)
{
    scratch_enter(state);
    make_input("input", 100001);
    assert_int_equal(mkdir("a", 0700) | mkdir("b", 0700), 0);
    struct process *broker = start_broker(BOTH);
    send_to(broker, "one", "a");
    send_to(broker, "two", "b");
    end_process(broker, SIGTERM);
    return 0;
}

static void streams_are_found_again_in_any_order_of_the_list(void **state)
{
    struct process *broker = start_broker("broker.log_dir=b,a");
    await_message(broker, "the log has 2 streams");
    expect_served(broker, "one");
    expect_served(broker, "two");
    check_contains(output_of(run(0, "weir stream stat two %s", address_of(broker))), "folder  b\n");
    const char *lists[] = { output_of(run(0, "weir stream list %s", address_of(broker))),
                            output_of(run(0, "weir log list a,b")),
                            output_of(run(0, "weir log verify a,b")) };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        assert_true(strstr(lists[i], "one") != NULL && strstr(lists[i], "two") != NULL);
    assert_same_files(run(0, "weir log cat a,b two")->out, "input");
    run(0, "weir stream delete one %s", address_of(broker));
    send_to(broker, "three", "a");
}

static void a_new_stream_goes_where_the_fewest_senders_are(void **state)
{
    struct process *broker = start_broker(BOTH);
    struct process *early = spawn("sinkd %s output pipeline.stream=late", address_of(broker));
    await_counter(early, COUNTER_links, 1);
    struct process *busy =
        spawn("srcd %s generate sender.rate=1KB/s pipeline.stream=busy", address_of(broker));
    await_matches("a/busy/superblock", 1);
    send_to(broker, "late", "b");
    send_to(broker, "more", "b");
    send_to(broker, "most", "b");
    expect_exit(early, 0);
    assert_same_files("output", "input");
    end_process(busy, SIGKILL);
    await_counter(broker, COUNTER_links_lost, 1);
    run(0, "weir stream delete busy %s", address_of(broker));
    send_to(broker, "last", "a");
}

static void a_missing_folder_never_makes_its_streams_look_new(void **state)
{
    static const char *const ways[][2] = {
        { "true", BOTH },
        { "mkdir b", BOTH }, /* a mount point, or another disk */
        { "touch b", BOTH },
        { "true", "broker.log_dir=a" },
        { "mkdir c", "broker.log_dir=a,c" },
    };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        assert_int_equal(shell("mv b away && %s", ways[i][0]), 0);
        check_contains(errors_of(run(2, "brokerd --check %s", ways[i][1])), "was b is missing");
        struct process *broker = start_broker(ways[i][1]);
        check_contains(errors_of(broker), "was b is missing");
        check_contains(errors_of(run(1, SEND, address_of(broker), "two")), "was b is missing");
        run(1, "sinkd %s pipeline.stream=two pipeline.reconnect_timeout=0", address_of(broker));
        run(1, "weir stream delete two %s", address_of(broker));
        check_contains(errors_of(run(0, "weir stream list %s", address_of(broker))), "is missing");
        expect_served(broker, "one");
        end_process(broker, SIGTERM);
        assert_int_equal(count_matches("[abc]/two") + count_matches("[bc]/.self-*"), 0);
        assert_int_equal(shell("rm -rf b c && mv away b"), 0);
    }
    check_contains(output_of(run(1, "weir doctor broker.log_dir=a")), "was b is missing");
    assert_int_equal(shell("mv a elsewhere && mv b away"), 0);
    expect_refusal(BOTH, "does not exist; mount its disk");
    expect_served(start_broker("broker.log_dir=away,elsewhere"), "two");
}

static void a_receiver_waits_for_the_folder_to_return(void **state)
{
    assert_int_equal(rename("b", "away"), 0);
    struct process *broker = start_broker(BOTH);
    struct process *receiver = spawn("sinkd %s output pipeline.stream=two", address_of(broker));
    await_message(receiver, "was b is missing");
    end_process(broker, SIGTERM);
    assert_int_equal(rename("away", "b"), 0);
    restart_broker(broker, BOTH);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

static void a_folder_is_replaced_once_it_is_given_up(void **state)
{
    static const char label[] = "broker.lost_log_dirs = \"";
    char settings[128];
    assert_int_equal(shell("mv b away && mkdir b"), 0);
    const char *advice = errors_of(run(2, "brokerd --check " BOTH));
    check_contains(advice, label);
    text_format(settings, sizeof(settings), BOTH " broker.lost_log_dirs=%.16s",
                strstr(advice, label) + strlen(label));
    struct process *broker = start_broker(settings);
    send_to(broker, "two", "b");
    end_process(broker, SIGTERM);
    run(0, "brokerd --check " BOTH);

    assert_int_equal(shell("mv b new && mkdir b"), 0);
    check_contains(errors_of(run(2, "brokerd --check %s", settings)), "was b is missing");
    assert_int_equal(shell("rmdir b && mv away b"), 0);
    expect_refusal(settings, "was given up, but is here");
    expect_refusal("broker.lost_log_dirs=b", "is not a folder's identity");
}

static void a_stream_in_two_folders_waits_for_an_operator(void **state)
{
    assert_int_equal(shell("cp -a a/one b"), 0);
    struct process *broker = start_broker(BOTH);
    check_contains(errors_of(run(1, SEND, address_of(broker), "one")), "it is in both a and b");
    run(1, "weir stream delete one %s", address_of(broker));
    check_contains(errors_of(run(2, "weir log cat a,b one")), "is in both a and b");
    expect_served(broker, "two");
    end_process(broker, SIGTERM);
    assert_int_equal(shell("diff -r a/one b/one && mv a/one spare"), 0);

    broker = start_broker(BOTH);
    expect_served(broker, "one");
    assert_int_equal(rename("spare", "b/restored"), 0);
    expect_served(broker, "restored");
}

static void a_list_names_each_folder_once_and_each_has_one_broker(void **state)
{
    assert_int_equal(shell("ln -s a link && cp -a a copy && mkdir a/inner c"), 0);
    expect_refusal("broker.log_dir=a,b,a", "are the same folder");
    expect_refusal("broker.log_dir=a,b,link", "are the same folder");
    expect_refusal("broker.log_dir=a,b,a/inner", "lies in the other");
    expect_refusal("broker.log_dir=a,b,copy", "copy is a copy of a");
    expect_refusal("broker.log_dir=a,,b", "one of its items is empty");
    start_broker(BOTH);
    expect_refusal("broker.log_dir=c,b", "another broker is using b");
}

static void a_folder_of_format_1_becomes_one_of_a_list(void **state)
{
    make_input("input", 100001);
    assert_int_equal(shell("cp -r '%s/format-1/log' away && mkdir b", WEIR_FIXTURE_DIR), 0);
    end_process(start_broker("broker.log_dir=away"), SIGTERM);
    assert_int_equal(count_matches("away/.[so]*"), 0);
    expect_refusal(BOTH, "the log folder a does not exist");
    assert_int_equal(rename("away", "a"), 0);
    struct process *broker = start_broker(BOTH);
    check_contains(output_of(run(0, "weir stream stat open %s", address_of(broker))),
                   "folder  a\n");
    send_to(broker, "new", "b");
}

static void a_comma_can_be_part_of_a_path(void **state)
{
    make_input("input", 100001);
    assert_int_equal(shell("echo 'broker = { log_dir = \"x,y\"; };' >one.conf && mkdir z && "
                           "echo 'broker = { log_dir = [\"x,y\", \"z\"]; };' >two.conf"),
                     0);
    struct process *broker = spawn("brokerd -c one.conf broker.address=127.0.0.1:0");
    await_ready(broker);
    send_to(broker, "one", "x,y");
    end_process(broker, SIGTERM);
    expect_refusal("broker.log_dir=x,y", "write each comma as \"\\,\"");

    broker = spawn("brokerd -c %s broker.address=127.0.0.1:0", run(0, "weir conf two.conf")->out);
    await_ready(broker);
    send_to(broker, "two", "z");
    end_process(broker, SIGTERM);
    expect_served(start_broker("broker.log_dir=x\\,y,z"), "one");
}

static void a_run_uses_every_folder_and_leaves_none(void **state)
{
    run(0, "weir run " BOTH " pipeline.total_data_bytes=1MB");
    assert_int_equal(count_matches("[ab]/*"), 0);
    run(0, "weir run --keep --senders 2 " BOTH " pipeline.total_data_bytes=1MB");
    assert_int_equal(count_matches("a/run-*/*/superblock"), 1);
    assert_int_equal(count_matches("b/run-*/*/superblock"), 1);
}

#define logs_test(name) cmocka_unit_test_setup_teardown(name, make_logs, processes_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        logs_test(streams_are_found_again_in_any_order_of_the_list),
        logs_test(a_new_stream_goes_where_the_fewest_senders_are),
        logs_test(a_missing_folder_never_makes_its_streams_look_new),
        logs_test(a_receiver_waits_for_the_folder_to_return),
        logs_test(a_folder_is_replaced_once_it_is_given_up),
        logs_test(a_stream_in_two_folders_waits_for_an_operator),
        logs_test(a_list_names_each_folder_once_and_each_has_one_broker),
        process_test(a_folder_of_format_1_becomes_one_of_a_list),
        process_test(a_comma_can_be_part_of_a_path),
        process_test(a_run_uses_every_folder_and_leaves_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
