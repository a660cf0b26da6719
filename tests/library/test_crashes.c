/* A program's stream, while its sender, its broker and its receiver are killed at random. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "conf/choices.h"
#include "library/program.h"

#define SETTINGS "sender_to_broker.message_size=8KiB sender_to_broker.max_concurrent_batches=3 "
#define FRAME_BYTES_MAX 8000
#define FRAMES_BETWEEN_KILLS 300

/* Shared with the children. */
static struct {
    _Atomic uint64_t allowed; /* frames that the sender may have sent */
    _Atomic uint64_t seen;    /* frames that some receiver has checked */
    _Atomic bool is_last;
} * story;

static uint64_t pick(uint64_t below)
{
    static unsigned seed;
    if (seed == 0)
        print_message("seed %u\n", seed = (unsigned)clock_now_ns() | 1);
    return (uint64_t)rand_r(&seed) % below;
}

static size_t bytes_of(uint64_t number)
{
    return number * 7919 % FRAME_BYTES_MAX;
}

static void need(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "a child found %s: %s\n", what, weir_last_error()->text);
        _exit(1);
    }
}

static void send_frames(void)
{
    const struct weir_options given = { .role = WEIR_SENDER, .flags = WEIR_RESUME };
    struct weir_progress progress;
    weir_handle *sender = NULL;
    need(try_open(&sender, given, SETTINGS, PATIENCE) == 0 && weir_progress(sender, &progress) == 0,
         "no broker");
    for (uint64_t number = progress.next;; number++) {
        struct weir_message message;
        while (number >= story->allowed && !story->is_last)
            usleep(500);
        if (number >= story->allowed)
            break;
        need(weir_loan(sender, &message, bytes_of(number), PATIENCE) == 0, "no loan");
        fill_numbered(message.data, message.bytes, number);
        message.meta = &number;
        message.meta_bytes = sizeof(number);
        need(weir_send(sender, &message, 0, PATIENCE) == 0 && message.position == number,
             "that it could not send");
    }
    need(weir_end(sender, PATIENCE) == 0 && weir_close(sender, 0) == 0, "that it could not end");
}

static bool is_frame(const struct weir_message *message, uint64_t number)
{
    uint8_t expected[FRAME_BYTES_MAX];
    fill_numbered(expected, bytes_of(number), number);
    return message->position == number && message->bytes == bytes_of(number) &&
           memcmp(message->data, expected, message->bytes) == 0 &&
           message->meta_bytes == sizeof(number) && memcmp(message->meta, &number, 8) == 0;
}

/* A successor may start before where the last one had got to, and never after. */
static void receive_frames(void)
{
    const struct weir_options given = { .role = WEIR_RECEIVER, .name = "archive" };
    struct weir_message message;
    weir_handle *receiver = NULL;
    uint64_t next = UINT64_MAX;
    int result = try_open(&receiver, given, SETTINGS, PATIENCE);
    while (result == 0 && (result = weir_receive(receiver, &message, PATIENCE)) == 0) {
        next = next == UINT64_MAX ? min_u64(message.position, story->seen) : next;
        need(is_frame(&message, next++), "a wrong frame");
        story->seen = max_u64(story->seen, next);
        need(weir_release(receiver, &message) == 0 && weir_acknowledge(receiver, NULL) == 0,
             "that it could not release");
    }
    need(result == WEIR_END && weir_close(receiver, PATIENCE) == 0, "no end");
}

static pid_t start_child(void (*work)(void))
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work();
        _exit(0);
    }
    return child;
}

static void expect_child(pid_t child, int signal)
{
    int status = -1;
    if (signal != 0)
        kill(child, signal);
    waitpid(child, &status, 0);
    assert_int_equal(status, signal);
}

static const char *broker_settings(void)
{
    static char text[128];
    return text_format(text, sizeof(text), "broker.segment_size=1MiB broker.forward_strategy=%s",
                       forward_strategy_names[pick(FORWARD_STRATEGY_COUNT)]);
}

static void await_seen(uint64_t count)
{
    for (uint64_t due_ns = clock_now_ns() + PATIENCE * MILLISECOND; story->seen < count;
         usleep(200))
        assert_true(clock_now_ns() < due_ns);
}

static void survive(bool kills_sender)
{
    const char *wanted = getenv("WEIR_KILLS");
    uint64_t kills = test_is_on_verbs() ? 10 : wanted != NULL ? strtoull(wanted, NULL, 10) : 50;
    story = mmap(NULL, sizeof(*story), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct process *broker = serve(broker_settings());
    pid_t sender = start_child(send_frames);
    pid_t receiver = start_child(receive_frames);
    for (uint64_t i = 0; i < kills; i++) {
        uint64_t victim = pick(kills_sender ? 3 : 2);
        story->allowed += FRAMES_BETWEEN_KILLS;
        if (pick(3) > 0)
            await_seen(story->allowed - FRAMES_BETWEEN_KILLS + pick(FRAMES_BETWEEN_KILLS / 2));
        if (victim == 0) {
            end_process(broker, SIGKILL);
            broker = restart_broker(broker, broker_settings());
        } else if (victim == 1) {
            expect_child(receiver, SIGKILL);
            receiver = start_child(receive_frames);
        } else {
            expect_child(sender, SIGKILL);
            sender = start_child(send_frames);
        }
    }
    story->is_last = true;
    expect_child(sender, 0);
    expect_child(receiver, 0);
    assert_int_equal(story->seen, story->allowed);

    struct weir_message message;
    weir_handle *reader = open_receiver(NULL, SETTINGS);
    for (uint64_t number = 0; number < story->allowed; number++) {
        check_call(weir_receive(reader, &message, PATIENCE));
        assert_true(is_frame(&message, number));
        check_call(weir_release(reader, &message));
    }
    finish_receiver(reader, WEIR_END);
    munmap(story, sizeof(*story));
}

static void one_sender_outlasts_its_brokers_and_receivers(void **state)
{
    survive(false);
}

static void a_sender_that_resumes_sends_each_frame_once(void **state)
{
    survive(true);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(one_sender_outlasts_its_brokers_and_receivers),
        process_test(a_sender_that_resumes_sends_each_frame_once),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
