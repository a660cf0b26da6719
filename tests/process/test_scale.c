/* One broker under many streams, many comings and goings, and a long stream. */
#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>

#include "support/process.h"

#define STREAMS 64
#define SMALL " sender_to_broker.message_size=16KiB "
#define RETAINS "broker.retention.bytes=8MiB"

#ifdef WEIR_SANITIZED /* which keeps freed memory, and finds leaks itself */
#define CYCLES 100
#define SLACK_BYTES UINT32_MAX
#else
#define CYCLES 1000
#define SLACK_BYTES MIB
#endif

static void sixty_four_streams_with_two_receivers_each_finish(void **state)
{
    char settings[256] = "broker.address=tcp://127.0.0.1:0,shm://localhost:0 broker.cores=";
    char addresses[STATS_FACT_BYTES];
    struct process *daemons[STREAMS][3];
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    for (size_t cpu = 0, count = 0; cpu < CPU_SETSIZE && count < 4; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            text_append(settings, sizeof(settings), "%s%zu", count++ > 0 ? "," : "", cpu);
    struct process *broker = start_broker(settings);
    char *shm =
        text_format(addresses, sizeof(addresses), "%s", broker->counters.file->facts[FACT_address]);
    const char *tcp = strsep(&shm, ",");
    for (size_t i = 0; i < STREAMS; i++) {
        make_input(text_format(settings, sizeof(settings), "in%zu", i), MIB + 1001 * i);
        for (size_t k = 0; k < 2; k++)
            daemons[i][k] =
                spawn("sinkd receiver.connect=%s pipeline.stream=s%zu receiver.name=r%zu "
                      "receiver.output=out%zu-%zu" SMALL,
                      k == 0 ? tcp : shm, i, k, i, k);
    }
    await_counter(broker, COUNTER_links, (uint64_t)2 * STREAMS);
    for (size_t i = 0; i < STREAMS; i++)
        daemons[i][2] =
            spawn("srcd sender.connect=%s pipeline.stream=s%zu sender.input=in%zu" SMALL,
                  i % 2 == 0 ? tcp : shm, i, i);
    for (size_t i = 0; i < STREAMS; i++) {
        for (size_t k = 0; k < 3; k++)
            expect_exit(daemons[i][k], 0);
        assert_int_equal(shell("cmp in%zu out%zu-0 && cmp in%zu out%zu-1", i, i, i, i), 0);
    }
    json_t *list =
        json_loads(output_of(run(0, "weir stream list --json broker.address=%s", shm)), 0, NULL);
    assert_int_equal(json_array_size(list), STREAMS);
    json_decref(list);
}

static uint64_t memory_bytes(const struct process *process, const char *field)
{
    char path[64];
    char *status =
        file_read(text_format(path, sizeof(path), "/proc/%d/status", process->pid), NULL);
    check_contains(status, field);
    uint64_t bytes = strtoull(strstr(status, field) + strlen(field), NULL, 10) * KIB;
    free(status);
    return bytes;
}

static uint64_t descriptor_count(const struct process *process)
{
    char path[64];
    uint64_t count = 0;
    DIR *folder = opendir(text_format(path, sizeof(path), "/proc/%d/fd", process->pid));
    assert_non_null(folder);
    while (readdir(folder) != NULL)
        count++;
    closedir(folder);
    return count;
}

/* Each kind of peer comes and goes, on a stream that stays loaded and on one that does not. */
static void come_and_go(struct process *broker, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        const char *address = address_of(broker);
        if (i % 4 == 0) {
            run(0, "srcd %s sender.on_eof=keep_open pipeline.total_data_bytes=200KB" SMALL,
                address);
        } else if (i % 4 == 1) {
            struct process *receiver =
                spawn("sinkd %s receiver.name=brief receiver.from=end" SMALL, address);
            await_message(receiver, "starting at");
            end_process(receiver, i % 8 == 1 ? SIGKILL : SIGTERM);
        } else if (i % 4 == 2) {
            run(0, "sinkd %s pipeline.stream=ended receiver.from=start receiver.output=-" SMALL,
                address);
        } else {
            run(0, "weir stream stat %s", address);
        }
    }
}

static void nothing_grows_as_peers_come_and_go(void **state)
{
    struct process *broker = start_broker(RETAINS);
    run(0, "srcd %s pipeline.stream=ended pipeline.total_data_bytes=1000", address_of(broker));
    spawn("sinkd %s" SMALL, address_of(broker));
    come_and_go(broker, 100);
    uint64_t resident_bytes = memory_bytes(broker, "RssAnon:");
    uint64_t descriptors = descriptor_count(broker);
    come_and_go(broker, CYCLES);
    print_message("%" PRIu64 " to %" PRIu64 " bytes, %" PRIu64 " to %" PRIu64 " descriptors\n",
                  resident_bytes, memory_bytes(broker, "RssAnon:"), descriptors,
                  descriptor_count(broker));
    assert_in_range(memory_bytes(broker, "RssAnon:"), 1, resident_bytes + 2 * SLACK_BYTES);
    assert_in_range(descriptor_count(broker), 1, descriptors + 8); /* some may be closing */
}

static void nothing_grows_over_a_stream_ten_times_longer(void **state)
{
    uint64_t resident_bytes[3];
    uint64_t descriptors[3];
    struct process *broker = start_broker(RETAINS);
    struct process *receiver =
        spawn("sinkd %s receiver.lag=block receiver.output=/dev/null" SMALL, address_of(broker));
    await_counter(receiver, COUNTER_links, 1);
    struct process *const daemons[] = {
        broker, receiver, spawn("srcd %s pipeline.total_data_bytes=1PiB" SMALL, address_of(broker))
    };
    await_counter(receiver, COUNTER_bytes_delivered, 40 * MIB);
    uint64_t first_bytes = counter_of(receiver, COUNTER_bytes_delivered);
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        resident_bytes[i] = memory_bytes(daemons[i], "RssAnon:");
        descriptors[i] = descriptor_count(daemons[i]);
    }
    await_counter(receiver, COUNTER_bytes_delivered, 10 * first_bytes);
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        assert_in_range(memory_bytes(daemons[i], "RssAnon:"), 1, resident_bytes[i] + SLACK_BYTES);
        assert_in_range(descriptor_count(daemons[i]), 1, descriptors[i] + 8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(sixty_four_streams_with_two_receivers_each_finish),
        process_test(nothing_grows_as_peers_come_and_go),
        process_test(nothing_grows_over_a_stream_ten_times_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
