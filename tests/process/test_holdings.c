/* What a real broker holds for its peers: descriptors, and the memory of those that are idle. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/address.h"
#include "support/process.h"

#define DESCRIPTORS 96
#define STREAMS 20

static void limit_descriptors(void)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS, DESCRIPTORS });
}

static size_t count_descriptors(const struct process *process)
{
    char pattern[64];
    return count_matches(text_format(pattern, sizeof(pattern), "/proc/%d/fd/*", process->pid));
}

static struct process *start_limited_broker(void)
{
    before_next_exec = limit_descriptors;
    return start_broker("");
}

static void peers_that_find_no_descriptor_are_told_why_and_wait(void **state)
{
    struct process *senders[STREAMS];
    struct process *receivers[STREAMS];
    int fifos[STREAMS];
    char name[16];
    struct process *broker = start_limited_broker();
    size_t at_rest = count_descriptors(broker);
    for (unsigned i = 0; i < STREAMS; i++) {
        assert_int_equal(mkfifo(text_format(name, sizeof(name), "in%u", i), 0600), 0);
        fifos[i] = open(name, O_RDWR | O_CLOEXEC);
        assert_int_equal(write(fifos[i], "data", 4), 4);
        receivers[i] = spawn("sinkd %s pipeline.stream=s%u out%u", address_of(broker), i, i);
        senders[i] = spawn("srcd %s pipeline.stream=s%u in%u", address_of(broker), i, i);
        /* Each takes four, but for the first few, whose pools have some too. */
        if (at_rest + 4 * ((size_t)i + 1) + 8 + 24 <= DESCRIPTORS)
            await_counter(receivers[i], COUNTER_bytes_delivered, 4);
    }
    await_message(broker,
                  "new senders and receivers wait, since nearly all of its 96 file descriptors");
    await_message(senders[STREAMS - 1], "raise that process's \"ulimit -Hn\"");
    run(0, "weir stream list %s", address_of(broker));
    for (unsigned i = 0; i < STREAMS; i++) {
        await_counter(senders[i], COUNTER_bytes_acknowledged, 4);
        close(fifos[i]);
    }
    for (unsigned i = 0; i < STREAMS; i++) {
        expect_exit(senders[i], 0);
        expect_exit(receivers[i], 0);
        assert_file_holds(text_format(name, sizeof(name), "out%u", i), "data");
    }
    assert_null(strstr(errors_of(broker), "space"));
    assert_null(strstr(errors_of(broker), "turned away"));
}

static void a_broker_that_cannot_accept_says_why_and_goes_on(void **state)
{
    int sockets[DESCRIPTORS];
    struct address address;
    struct error err;
    struct process *broker = start_limited_broker();
    check_ok(address_parse(&address, broker->counters.file->facts[FACT_address], "", &err), &err);
    check_ok(address_resolve_numeric(&address, &err), &err);
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        sockets[i] = socket(address.socket.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        assert_int_equal(
            connect(sockets[i], (struct sockaddr *)&address.socket, address_socket_bytes(&address)),
            0);
    }
    await_message(broker, "none can be accepted: Too many open files; raise");
    for (size_t i = 0; i < COUNT_OF(sockets); i++)
        close(sockets[i]);
    run(0, "srcd %s pipeline.total_data_bytes=1000", address_of(broker));
}

static uint64_t shared_bytes(const struct process *process)
{
    char path[64];
    char status[8192] = "";
    int file = open(text_format(path, sizeof(path), "/proc/%d/status", process->pid),
                    O_RDONLY | O_CLOEXEC);
    assert_true(read(file, status, sizeof(status) - 1) > 0);
    close(file);
    check_contains(status, "RssShmem:");
    return strtoull(strstr(status, "RssShmem:") + strlen("RssShmem:"), NULL, 10) * KIB;
}

/* The broker takes a turn for each huge page that it gathers, and many for each request. */
static void an_idle_receiver_keeps_no_pool_resident(void **state)
{
    struct process *broker = start_broker("");
    file_write_text("in", "data");
    run(0, "srcd %s sender.on_eof=keep_open <in -", address_of(broker));
    uint64_t before = shared_bytes(broker);
    struct process *receiver = spawn("sinkd %s out", address_of(broker));
    await_counter(receiver, COUNTER_bytes_delivered, 4);
    for (unsigned i = 0; i < 3; i++)
        run(0, "weir stream stat %s", address_of(broker));
    assert_true(shared_bytes(broker) < before + 6 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(peers_that_find_no_descriptor_are_told_why_and_wait),
        process_test(a_broker_that_cannot_accept_says_why_and_goes_on),
        process_test(an_idle_receiver_keeps_no_pool_resident),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
