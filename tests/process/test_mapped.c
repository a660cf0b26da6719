/* Real daemons on shm, where the broker and the receivers map the sender's pool. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "library/program.h"
#include "payload/generator.h"
#include "reactor/mapping.h"
#include "transport/shm/peer_file.h"

#define BATCH (256 * KIB)
#define TOTAL (64 * BATCH)
#define FRAME (600 * KIB)
#define SHAPE " sender_to_broker.message_size=64KiB sender_to_broker.max_concurrent_batches=2 "
#define COMMON SHAPE "pipeline.verify_checksums=false receiver.lag=block "

/* The receiver is in the middle of a write from the map, to a FIFO that nobody reads yet. */
static void pause_within_a_write(const char *settings, bool kills_broker)
{
    char all[512];
    make_generated("input", TOTAL);
    assert_int_equal(mkfifo("fifo", 0600), 0);
    int fifo = open("fifo", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    text_format(all, sizeof(all), COMMON "%s pipeline.peer_timeout=2s", settings);
    struct process *broker = start_broker(all);
    struct process *receiver = spawn("sinkd %s fifo %s", address_of(broker), all);
    await_counter(receiver, COUNTER_links, 1);
    struct process *sender = spawn("srcd %s input %s", address_of(broker), all);
    await_counter(receiver, COUNTER_bytes_mapped, 2 * BATCH);
    kill(receiver->pid, SIGSTOP);
    if (kills_broker) {
        end_process(broker, SIGKILL);
        restart_broker(broker, all);
    }
    expect_exit(sender, 0);
    kill(receiver->pid, SIGCONT);
    assert_int_equal(shell("cat fifo >output"), 0);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
    close(fifo);
}

static void a_paused_receiver_keeps_its_bytes(void **state)
{
    pause_within_a_write("", false);
}

static void a_paused_receiver_keeps_its_bytes_in_passthrough(void **state)
{
    pause_within_a_write("broker.forward_strategy=passthrough", false);
}

static void a_paused_receiver_keeps_its_bytes_when_the_broker_is_killed(void **state)
{
    pause_within_a_write("", true);
}

/* Its frames have metadata, and so do not end on a block. */
static void a_loan_that_a_program_keeps_is_not_mapped(void **state)
{
    struct weir_message loans[2];
    struct process *broker = serve("");
    weir_handle *sender = open_sender("", 0);
    for (uint64_t i = 0; i < COUNT_OF(loans); i++) {
        check_call(weir_loan(sender, &loans[i], 4 * MIB, PATIENCE));
        fill_numbered(loans[i].data, 4 * MIB, i);
        check_call(weir_send(sender, &loans[i], i == 0 ? WEIR_KEEP : 0, PATIENCE));
        check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));
        assert_int_equal(counter_of(broker, COUNTER_bytes_mapped), i * 4 * MIB);
    }
    finish_sender(sender);
}

static void a_paused_receiver_keeps_what_a_program_has_sent(void **state)
{
    assert_int_equal(mkfifo("fifo", 0600), 0);
    int fifo = open("fifo", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct process *broker = serve("pipeline.peer_timeout=2s");
    struct process *receiver = spawn(
        "sinkd %s fifo pipeline.verify_checksums=false receiver.lag=block", address_of(broker));
    await_counter(receiver, COUNTER_links, 1);
    weir_handle *sender = open_sender(SMALL_SHAPE "sender_to_broker.max_concurrent_batches=2", 0);
    for (uint64_t offset = 0; offset < 32 * FRAME; offset += FRAME) {
        struct weir_message message = { 0 };
        check_call(weir_loan(sender, &message, FRAME, PATIENCE));
        generator_fill(message.data, offset, FRAME);
        message.meta = "{}";
        message.meta_bytes = 2;
        check_call(weir_send(sender, &message, 0, PATIENCE));
        if (offset > 0)
            continue;
        await_counter(receiver, COUNTER_bytes_mapped, FRAME);
        kill(receiver->pid, SIGSTOP);
    }
    finish_sender(sender);
    kill(receiver->pid, SIGCONT);
    assert_int_equal(shell("cat fifo >output"), 0);
    expect_exit(receiver, 0);
    make_generated("expected", 32 * FRAME);
    assert_same_files("output", "expected");
    close(fifo);
}

static void pause_with_a_batch_mapped(struct process *broker)
{
    for (;; kill(broker->pid, SIGCONT)) {
        int status = 0;
        await_counter(broker, COUNTER_bytes_mapped, counter_of(broker, COUNTER_bytes_mapped) + 1);
        kill(broker->pid, SIGSTOP);
        assert_true(waitpid(broker->pid, &status, WUNTRACED) > 0 && WIFSTOPPED(status));
        if (counter_of(broker, COUNTER_bytes_received) > counter_of(broker, COUNTER_bytes_durable))
            return;
    }
}

static void a_paused_broker_stores_the_right_bytes(void **state)
{
    struct process *broker = start_broker(SHAPE);
    struct process *sender =
        spawn("srcd %s pipeline.total_data_bytes=1PiB pipeline.peer_timeout=2s" SHAPE,
              address_of(broker));
    pause_with_a_batch_mapped(broker);
    await_counter(sender, COUNTER_links_lost, 1);
    kill(broker->pid, SIGCONT);
    await_counter(sender, COUNTER_bytes_acknowledged,
                  counter_of(sender, COUNTER_bytes_acknowledged) + 12 * BATCH);
    end_process(sender, SIGTERM);
    run(0, "weir stream end %s", address_of(broker));
    run(3, "sinkd %s output" SHAPE, address_of(broker)); /* for the input that was cut short */
    make_generated("expected", counter_of(broker, COUNTER_bytes_durable));
    assert_same_files("output", "expected");
    assert_int_equal(counter_of(broker, COUNTER_checksum_errors), 0);
}

/* A sender's pool is known by its size: the window, and twice that in reserve. */
static void await_no_mapped_pool(const struct process *daemon)
{
    assert_int_equal(
        shell("timeout 60 sh -c 'while ls -lL /proc/%d/fd 2>/dev/null | grep -qw %" PRIu64
              "; do sleep 0.01; done'",
              daemon->pid, 6 * BATCH),
        0);
}

static void a_receiver_that_outlasts_its_senders_keeps_none_of_their_pools(void **state)
{
    struct process *broker =
        start_broker(COMMON "broker.address=shm://localhost:0,tcp://127.0.0.1:0");
    char *tcp = strdup(strchr(address_of(broker), '=') + 1);
    const char *shm = strsep(&tcp, ",");
    struct process *near = spawn("sinkd broker.address=%s near receiver.name=near" COMMON, shm);
    struct process *far = spawn("sinkd broker.address=%s far receiver.name=far" COMMON, tcp);
    await_counter(broker, COUNTER_links, 2);
    for (uint64_t i = 1; i <= 3; i++) {
        make_generated("input", i * 8 * BATCH);
        assert_int_equal(shell("tail -c %" PRIu64 " input >part", 8 * BATCH), 0);
        uint64_t before = counter_of(near, COUNTER_bytes_mapped);
        run(0, "srcd broker.address=%s part sender.on_eof=keep_open" COMMON, shm);
        await_counter(near, COUNTER_bytes_delivered, i * 8 * BATCH);
        assert_true(counter_of(near, COUNTER_bytes_mapped) > before);
        await_no_mapped_pool(near);
        await_no_mapped_pool(broker);
    }
    run(0, "weir stream end broker.address=%s", shm);
    expect_exit(near, 0);
    expect_exit(far, 0);
    assert_same_files("near", "input");
    assert_same_files("far", "input");
    free((void *)shm);
}

/* Only its first block has been written. */
static struct peer_file make_file(int seals)
{
    static const uint8_t block[BLOCK_BYTES] = { 1 };
    int fd = memfd_create("pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(write(fd, block, sizeof(block)), sizeof(block));
    assert_int_equal(ftruncate(fd, 8 * MIB), 0);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, seals), 0);
    return (struct peer_file){ .is_open = true, .fd = fd };
}

static void only_memory_that_cannot_go_away_is_mapped(void **state)
{
    static const int too_few[] = { 0, F_SEAL_SHRINK, F_SEAL_FUTURE_WRITE };
    for (size_t i = 0; i < COUNT_OF(too_few); i++) {
        struct peer_file file = make_file(too_few[i]);
        assert_null(peer_file_map(&file, 0, BLOCK_BYTES));
        peer_file_close(&file);
    }
    struct peer_file file = make_file(F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE);
    assert_null(peer_file_map(&file, 4 * MIB, BLOCK_BYTES));
    assert_null(peer_file_map(&file, 8 * MIB, BLOCK_BYTES));
    assert_null(peer_file_map(&file, UINT64_MAX, 2));
    struct mapped_range *range = peer_file_map(&file, 0, BLOCK_BYTES);
    assert_non_null(range);
    assert_int_equal(ftruncate(file.fd, 0), -1);
    assert_int_equal(fallocate(file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, MIB), -1);

    const struct region own = { .fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 0) };
    peer_file_close(&file);
    assert_int_equal(range->buffer.data[0], 1);
    assert_true(mapping_is_locked(&own, 0, 1));
    assert_false(mapping_is_locked(&own, BLOCK_BYTES, 1));
    buffer_drop(&range->buffer);
    assert_false(mapping_is_locked(&own, 0, 1));
    close(own.fd);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_paused_receiver_keeps_its_bytes),
        process_test(a_paused_receiver_keeps_its_bytes_in_passthrough),
        process_test(a_paused_receiver_keeps_its_bytes_when_the_broker_is_killed),
        process_test(a_paused_receiver_keeps_what_a_program_has_sent),
        process_test(a_loan_that_a_program_keeps_is_not_mapped),
        process_test(a_paused_broker_stores_the_right_bytes),
        process_test(a_receiver_that_outlasts_its_senders_keeps_none_of_their_pools),
        cmocka_unit_test(only_memory_that_cannot_go_away_is_mapped),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
