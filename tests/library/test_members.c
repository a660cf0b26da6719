/* Members of a group as real processes: programs, sinkd, and the operator's commands. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "library/program.h"

#define GROUP "receiver.group=workers "
#define SMALL "sender_to_broker.message_size=8KiB sender_to_broker.max_concurrent_batches=3 "
#define FRAME_BYTES 5000
#define FRAMES_PER_ROUND 100
#define ROUNDS_MAX 1000
#define HEADER_EVERY 70
#define POISON 33
#define WORKERS 3

/* Shared with the workers, in a file. */
static struct {
    _Atomic uint64_t total;
    _Atomic uint32_t finished[ROUNDS_MAX * FRAMES_PER_ROUND];
} * story;

static char broker_address[256];

static void map_story(void)
{
    int fd = open("story", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_true(fd >= 0 && ftruncate(fd, sizeof(*story)) == 0);
    story = mmap(NULL, sizeof(*story), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static void send_frames(weir_handle *sender, uint64_t first, uint64_t end)
{
    static uint8_t data[FRAME_BYTES];
    for (uint64_t number = first; number < end; number++) {
        struct weir_message message = { .data = data, .bytes = sizeof(data) };
        fill_numbered(data, sizeof(data), number);
        check_call(
            weir_send(sender, &message, number % HEADER_EVERY == 0 ? WEIR_BROADCAST : 0, PATIENCE));
    }
}

static volatile sig_atomic_t must_leave;

static void note_leave(int signal)
{
    must_leave = true;
}

/* It leaves when it is told to, between two messages. Its exit status is the negated result. */
static int work(const char *address, uint64_t poison)
{
    static uint8_t expected[FRAME_BYTES];
    struct weir_message message;
    weir_handle *member = NULL;
    uint64_t header = UINT64_MAX;
    char settings[512];
    map_story();
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = note_leave, .sa_flags = SA_RESTART },
              NULL);
    text_format(settings, sizeof(settings),
                GROUP SMALL "%s pipeline.trust_network=true receiver.max_attempts=3", address);
    int result =
        try_open(&member, (struct weir_options){ .role = WEIR_RECEIVER }, settings, PATIENCE);
    while ((result == WEIR_OK || result == WEIR_TIMEOUT) && !must_leave) {
        if ((result = weir_receive(member, &message, 20)) != WEIR_OK)
            continue;
        uint64_t position = message.position;
        bool is_header = (message.flags & WEIR_IS_BROADCAST) != 0;
        fill_numbered(expected, sizeof(expected), position);
        header = is_header ? position : header;
        if (message.bytes != sizeof(expected) ||
            memcmp(message.data, expected, sizeof(expected)) != 0 ||
            header != position - position % HEADER_EVERY || is_header != (header == position))
            return 100;
        if (position == poison)
            raise(SIGKILL);
        usleep(200);
        story->total += story->finished[position]++ == 0 && !is_header;
        weir_acknowledge(member, &message);
        weir_release(member, &message);
    }
    weir_close(member, PATIENCE);
    return must_leave ? 101 : -result;
}

/* It is this program run anew, since the child of one that has used verbs cannot use them. */
static pid_t start_worker(uint64_t poison)
{
    char number[24];
    text_format(number, sizeof(number), "%" PRIu64, poison);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execl("/proc/self/exe", "worker", "--work", broker_address, number, NULL);
        _exit(127);
    }
    return pid;
}

/* Replaces those that have died or left. Returns how many have ended with that result. */
static unsigned tend(pid_t workers[WORKERS], uint64_t poison, int result)
{
    unsigned count = 0;
    for (size_t i = 0; i < WORKERS; i++) {
        int status = 0;
        if (workers[i] > 0 && waitpid(workers[i], &status, WNOHANG) == workers[i]) {
            bool is_over = WIFEXITED(status) && WEXITSTATUS(status) != 101;
            assert_int_equal(is_over ? WEXITSTATUS(status) : -result, -result);
            workers[i] = is_over ? -1 : 0;
        }
        if (workers[i] == 0)
            workers[i] = start_worker(poison);
        count += workers[i] < 0;
    }
    return count;
}

static void survive(int signal, uint64_t poison)
{
    const char *kills = getenv("WEIR_KILLS");
    uint64_t rounds = min_u64(kills != NULL ? strtoull(kills, NULL, 10) : 6, ROUNDS_MAX - 2) + 2;
    uint64_t count = rounds * FRAMES_PER_ROUND;
    uint64_t deadline_ns = clock_now_ns() + (300 + rounds) * SECOND;
    unsigned seed = (unsigned)clock_now_ns();
    int result = poison < count ? WEIR_INCOMPLETE : WEIR_END;
    pid_t workers[WORKERS] = { 0 };
    struct process *broker = serve("");
    text_format(broker_address, sizeof(broker_address), "%s", address_of(broker));
    map_story();
    print_message("seed %u\n", seed);
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = SIG_IGN },
              NULL); /* until a worker runs */
    weir_handle *sender = open_sender(SMALL, 0);
    send_frames(sender, 0, count);
    finish_sender(sender);
    for (uint64_t round = 1; tend(workers, poison, result) < WORKERS; usleep(1000)) {
        assert_true(clock_now_ns() < deadline_ns);
        if (round + 1 >= rounds || story->total < round * FRAMES_PER_ROUND)
            continue;
        pid_t victim = workers[(unsigned)rand_r(&seed) % WORKERS];
        if (round++ % 3 == 0) {
            end_process(broker, signal == SIGKILL ? SIGKILL : SIGTERM);
            broker = restart_broker(broker, "");
        } else if (victim > 0) {
            kill(victim, signal);
        }
    }
    for (uint64_t position = 0; position < count; position++)
        if (position % HEADER_EVERY != 0 && position != poison)
            assert_in_range(story->finished[position], 1, signal == SIGKILL ? UINT32_MAX : 1);
    munmap(story, sizeof(*story));
    const char *status = output_of(run(0, "weir stream stat %s", address_of(broker)));
    assert_int_equal(strstr(status, "has parked position 33.") != NULL, poison < count);
}

static void all_is_finished_or_parked_while_members_and_brokers_are_killed(void **state)
{
    survive(SIGKILL, POISON);
}

static void nothing_is_finished_twice_while_members_and_brokers_come_and_go(void **state)
{
    survive(SIGUSR1, UINT64_MAX);
}

static uint64_t take(weir_handle *member, struct weir_message *message)
{
    check_call(weir_receive(member, message, PATIENCE));
    check_call(weir_release(member, message));
    return message->position;
}

static void store_numbered(uint64_t count)
{
    weir_handle *sender = open_sender(SMALL, 0);
    send_numbered(sender, 0, count, FRAME_BYTES);
    finish_sender(sender);
}

/* Rejects the odd positions, and returns how many messages it got. */
static unsigned reject_odd(weir_handle *member)
{
    struct weir_message message;
    unsigned count = 0;
    int result = 0;
    for (; (result = weir_receive(member, &message, PATIENCE)) == WEIR_OK; count++) {
        assert_numbered(&message, FRAME_BYTES, message.position);
        check_call(message.position % 2 == 1 ? weir_reject(member, &message)
                                             : weir_acknowledge(member, &message));
        check_result(weir_reject(member, &message), WEIR_MISUSE);
        check_call(weir_release(member, &message));
    }
    check_result(result, WEIR_INCOMPLETE);
    return count;
}

static void what_is_rejected_is_parked_shown_and_retried_after_retention(void **state)
{
    struct process *broker = serve("");
    store_numbered(4);
    weir_handle *member = open_receiver(NULL, GROUP SMALL "receiver.max_attempts=3");
    assert_int_equal(reject_odd(member), 2 + 2 * 3);
    check_contains(weir_last_error()->text, "parked 2 messages, from position 1 on");
    check_result(weir_seek(member, "start"), WEIR_MISUSE);
    check_call(weir_close(member, PATIENCE));

    end_process(broker, SIGTERM);
    broker = restart_broker(broker, "broker.retention.age=1ms broker.retention.total_bytes=1");
    await_matches("log/default/*.segment", 0);
    check_contains(output_of(run(0, "weir stream stat %s", address_of(broker))),
                   "Group workers has parked positions 1, 3.");
    check_contains(output_of(run(0, "rdma-stat --json")), "\"parked_messages\"");
    run(1, "weir stream retry default others %s", address_of(broker));
    check_contains(errors_of(run(0, "weir stream retry default workers %s", address_of(broker))),
                   "gets 2 parked messages again");
    member = open_receiver(NULL, GROUP SMALL "receiver.max_attempts=2");
    assert_int_equal(reject_odd(member), 2 * 2);
    check_call(weir_close(member, PATIENCE));

    run(0, "weir stream retry default workers %s", address_of(broker));
    member = open_receiver(NULL, GROUP SMALL);
    receive_numbered(member, 1, 2, FRAME_BYTES);
    check_call(weir_acknowledge(member, NULL));
    receive_numbered(member, 3, 4, FRAME_BYTES);
    check_call(weir_acknowledge(member, NULL));
    finish_receiver(member, WEIR_END);
    await_matches("log/default", 0);
}

static void forgetting_and_deleting_take_a_groups_files(void **state)
{
    struct process *broker = serve("");
    struct weir_message message;
    weir_handle *sender = open_sender(SMALL, 0);
    send_frames(sender, 0, 2);
    for (int round = 0; round < 2; round++) {
        weir_handle *member = open_receiver(NULL, GROUP SMALL "receiver.max_attempts=1");
        assert_int_equal(take(member, &message), 0);
        check_result(weir_reject(member, &message), WEIR_MISUSE);
        assert_int_equal(take(member, &message), 1);
        check_call(weir_reject(member, &message));
        await_matches("log/default/parked.*", 1);
        check_contains(
            errors_of(run(1, "weir stream forget default workers %s", address_of(broker))),
            "has members");
        run(0, "weir stream read %s receiver.group=workers", address_of(broker));
        check_call(weir_close(member, PATIENCE));
        if (round == 0) {
            run(0, "weir stream forget default workers %s", address_of(broker));
            assert_int_equal(count_matches("log/default/*.workers"), 0);
        }
    }
    finish_sender(sender);
    run(0, "weir stream delete default %s", address_of(broker));
    assert_int_equal(count_matches("log/default"), 0);
}

static void a_member_keeps_a_message_for_as_long_as_it_extends_its_lease(void **state)
{
    struct process *broker = serve("");
    struct weir_message held;
    struct weir_message message;
    store_numbered(1);
    weir_handle *first = open_receiver(NULL, GROUP SMALL "receiver.lease_timeout=400ms");
    weir_handle *second = open_receiver(NULL, GROUP SMALL);
    assert_int_equal(take(first, &held), 0);
    /* However this process is delayed, the lease lasts from the last extension that was in time. */
    uint64_t extended_ns[2] = { 0 };
    for (int i = 0; weir_receive(second, &message, 50) == WEIR_TIMEOUT; i++) {
        assert_true(i < PATIENCE / 50);
        if (i < 12) {
            extended_ns[i % 2] = clock_now_ns();
            check_call(weir_extend(first));
        }
    }
    assert_true(clock_now_ns() >= min_u64(extended_ns[0], extended_ns[1]) + 400 * MILLISECOND);
    assert_numbered(&message, FRAME_BYTES, 0);
    assert_int_equal(counter_of(broker, COUNTER_leases_expired), 1);
    check_call(weir_acknowledge(second, NULL));
    finish_receiver(second, WEIR_END);
    finish_receiver(first, WEIR_END);

    weir_handle *plain = open_receiver(NULL, SMALL);
    take(plain, &message);
    check_result(weir_reject(plain, &message), WEIR_MISUSE);
    check_result(weir_extend(plain), WEIR_MISUSE);
    finish_receiver(plain, WEIR_END);
}

static void a_member_may_gather_messages_before_it_finishes_any(void **state)
{
    serve("");
    store_numbered(10);
    weir_handle *member = open_receiver(NULL, GROUP SMALL "receiver.lease_timeout=forever");
    receive_numbered(member, 0, 10, FRAME_BYTES);
    check_result(weir_receive(member, &(struct weir_message){ 0 }, PATIENCE), WEIR_END);
    check_call(weir_acknowledge(member, NULL));
    check_call(weir_close(member, PATIENCE));
    finish_receiver(open_receiver(NULL, GROUP SMALL), WEIR_END);
}

static void members_outlast_a_message_that_needs_larger_buffers(void **state)
{
    static const char settings[] = GROUP "sender_to_broker.messages_per_batch=1";
    struct weir_message message;
    serve("");
    weir_handle *member = open_receiver(NULL, settings);
    weir_handle *sender = open_sender(settings, 0);
    send_frames(sender, 0, 2);
    assert_int_equal(take(member, &message), 0);
    assert_int_equal(take(member, &message), 1);
    send_numbered(sender, 2, 4, 3 * MIB);
    finish_sender(sender);
    check_call(weir_acknowledge(member, NULL));
    receive_numbered(member, 2, 4, 3 * MIB);
    check_call(weir_acknowledge(member, NULL));
    finish_receiver(member, WEIR_END);
}

static void sinkd_writes_its_share_to_a_file_or_a_pipe(void **state)
{
    struct process *broker = serve("");
    const char *at = address_of(broker);
    assert_int_equal(shell("seq 20000 >input"), 0);
    struct process *members[] = { spawn("sinkd %s " GROUP "one", at),
                                  spawn("sinkd %s " GROUP "-", at) };
    await_counter(broker, COUNTER_links, 2);
    run(0, "srcd %s sender.framing=lines input", at);
    for (size_t i = 0; i < COUNT_OF(members); i++)
        expect_exit(members[i], 0);
    assert_int_equal(shell("test -s one -a -s %s && sort -n one %s | cmp - input", members[1]->out,
                           members[1]->out),
                     0);
    static const char *const mistakes[][2] = {
        { "one", "give it a new file" },
        { "", "would use up the group's messages" },
        { ".", "dataset" },
        { "-- cat", "a command vouches" },
        { "two receiver.overwrite=true", "the only copy" },
        { "two receiver.rotate=1MiB", "named by position" },
        { "two receiver.lag=skip", "neither drops" },
        { "two receiver.until=5", "until the stream's end" },
        { "two receiver.from=-1h", "cannot start at a time" },
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        check_contains(errors_of(run(2, "sinkd %s " GROUP "%s", at, mistakes[i][0])),
                       mistakes[i][1]);
}

static void members_may_follow_a_pattern(void **state)
{
    struct process *broker = serve("broker.retention.total_bytes=1");
    const char *at = address_of(broker);
    assert_int_equal(shell("seq 2000 >input && mkdir a b"), 0);
    struct process *first = spawn("sinkd %s " GROUP "pipeline.stream=run-* a/{stream}", at);
    await_message(first, "watching");
    run(0, "srcd %s sender.framing=lines pipeline.stream=run-1 input", at);
    await_message(first, "group workers has finished it");
    end_process(first, SIGTERM);
    run(0, "srcd %s sender.framing=lines pipeline.stream=run-2 input", at);
    struct process *second = spawn("sinkd %s " GROUP "pipeline.stream=run-* b/{stream}", at);
    await_message(second, "run-2: group workers has finished it");
    await_matches("log/run-*", 0);
    assert_int_equal(shell("cmp input a/run-1 && cmp input b/run-2 && test ! -e b/run-1"), 0);
}

static void every_member_fails_at_the_end_of_a_stream_with_a_gap(void **state)
{
    assert_int_equal(shell("cp -r '%s/gaps-and-aborts/.' .", WEIR_FIXTURE_DIR), 0);
    const char *at = address_of(serve(""));
    for (int i = 0; i < 2; i++) {
        struct process *member = run(3, "sinkd %s " GROUP "pipeline.stream=gap -", at);
        assert_string_equal(output_of(member), i == 0 ? "one\ntwo\n" : "");
        check_contains(errors_of(member), "a gap at position 1 (byte 4)");
    }
}

/* Every later release must open this. Of five messages, 0 is a broadcast, 2 parked and 4 finished.
 */
static void a_log_with_a_group_opens(void **state)
{
    assert_int_equal(shell("cp -r '%s/groups/.' .", WEIR_FIXTURE_DIR), 0);
    const char *at = address_of(serve(""));
    assert_string_equal(output_of(run(3, "sinkd %s " GROUP "-", at)), "header\nthree\n");
    run(0, "weir stream retry default workers %s", at);
    assert_string_equal(output_of(run(0, "sinkd %s " GROUP "-", at)), "header\ntwo\n");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(all_is_finished_or_parked_while_members_and_brokers_are_killed),
        process_test(nothing_is_finished_twice_while_members_and_brokers_come_and_go),
        process_test(what_is_rejected_is_parked_shown_and_retried_after_retention),
        process_test(forgetting_and_deleting_take_a_groups_files),
        process_test(a_member_keeps_a_message_for_as_long_as_it_extends_its_lease),
        process_test(a_member_may_gather_messages_before_it_finishes_any),
        process_test(members_outlast_a_message_that_needs_larger_buffers),
        process_test(sinkd_writes_its_share_to_a_file_or_a_pipe),
        process_test(members_may_follow_a_pattern),
        process_test(every_member_fails_at_the_end_of_a_stream_with_a_gap),
        process_test(a_log_with_a_group_opens),
    };
    if (argc == 4 && strcmp(argv[1], "--work") == 0)
        return work(argv[2], strtoull(argv[3], NULL, 10));
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
