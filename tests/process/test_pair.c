/* Verbs between two guests. Guest 1 sends and guest 2 has the brokers; each runs this program. */
#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"

#define BYTES 3000001
#define TRAFFIC_CLASS 104
#define ROCE_PORT 4791
#define COMMON                                                               \
    " sender_to_broker.message_size=100000 pipeline.reconnect_timeout=170s " \
    "pipeline.peer_timeout=60s pipeline.key_file=key "
#define STORED "broker.address=verbs://198.51.100.2:7470 pipeline.rdma_traffic_class=104" COMMON
#define PASSED \
    "broker.address=verbs://198.51.100.130:7470 broker.forward_strategy=passthrough" COMMON

static int share_a_key(void **state)
{
    int status = scratch_enter(state);
    file_write_text("key", "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\n");
    return status | chmod("key", 0600);
}

#define pair_test(name) cmocka_unit_test_setup_teardown(name, share_a_key, processes_leave)

static void there_and_back(void **state)
{
    make_input("input", BYTES);
    struct process *receiver = spawn("sinkd receiver.output=output " STORED);
    run(0, "srcd sender.input=input " STORED);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

static void lend_on_the_second_rail(void **state)
{
    make_input("input", BYTES);
    struct process *sender =
        run(0, "srcd sender.input=input sender_to_broker.transfer_mode=rdma_direct " PASSED);
    assert_int_equal(counter_of(sender, COUNTER_bytes_acknowledged), BYTES);
    assert_string_equal(sender->counters.file->facts[FACT_device], "rxe1");
}

static bool saw_traffic_class(int capture)
{
    struct {
        struct iphdr ip;
        struct udphdr udp;
    } packet;
    while (recv(capture, &packet, sizeof(packet), MSG_DONTWAIT) == sizeof(packet))
        if (packet.ip.protocol == IPPROTO_UDP && ntohs(packet.udp.dest) == ROCE_PORT &&
            IPTOS_DSCP(packet.ip.tos) == TRAFFIC_CLASS)
            return true;
    return false;
}

static void serve(struct process *broker)
{
    make_input("input", BYTES);
    await_message(broker, "has all of it");
    await_message(broker, "ended at position");
    kill(broker->pid, SIGTERM);
    expect_exit(broker, 0);
    assert_same_files(run(0, "weir log cat weir-log default")->out, "input");
}

static void store_and_forward(void **state)
{
    int capture = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, htons(ETH_P_IP));
    assert_true(capture >= 0);
    serve(spawn("brokerd " STORED));
    assert_true(saw_traffic_class(capture));
    close(capture);
}

static void pull_from_the_other_guest(void **state)
{
    struct process *receiver = spawn("sinkd receiver.output=output " PASSED);
    serve(spawn("brokerd " PASSED));
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest first[] = { pair_test(there_and_back),
                                        pair_test(lend_on_the_second_rail) };
    const struct CMUnitTest second[] = { pair_test(store_and_forward),
                                         pair_test(pull_from_the_other_guest) };
    if (argc == 2 && strcmp(argv[1], "1") == 0)
        return cmocka_run_group_tests(first, NULL, NULL);
    return cmocka_run_group_tests(second, NULL, NULL);
}
