/* Verbs between two guests. Guest 1 sends and guest 2 has the brokers; each runs this program. */
#include <fcntl.h>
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

#define RAILS_BYTES (11 * MIB)
#define PACKET_BYTES_MAX 4096
#define RAILS                                                                                     \
    "broker.address=verbs://198.51.100.2:7471,verbs://198.51.100.130:7471 pipeline.key_file=key " \
    "pipeline.reconnect_timeout=170s pipeline.peer_timeout=8s sender.input=fifo "                 \
    "sender_to_broker.message_size=64KiB "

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

static void use_the_second_rail(void **state)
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

#define AGENT "weir agent --listen 0.0.0.0 --allow . pipeline.key_file=key"

static void coordinate_both_guests(void **state)
{
    make_input("input", MIB);
    await_message(spawn(AGENT), "listening");
    assert_int_equal(shell("timeout 170 bash -c 'until (: </dev/tcp/198.51.100.2/7471); do sleep "
                           "0.2; done' 2>/dev/null"),
                     0);
    run(0, "weir run --hosts 127.0.0.1,198.51.100.2 --json result sender.input=input "
           "receiver.output=output" COMMON);
    assert_same_files("output", "input");
    json_t *result = json_load_file("result", 0, NULL);
    assert_string_equal(json_find_text(result, "transport"), "verbs");
    check_contains(json_find_text(result, "config.broker.address"), "verbs://198.51.100.2:");
    assert_int_equal(number_at(json_array_get(json_at(result, "hosts"), 1), "broker.bytes_durable"),
                     MIB);
    json_decref(result);
}

static void serve_as_an_agent(void **state)
{
    await_message(spawn(AGENT), "done with 198.51.100.1");
}

static uint64_t packets_sent(unsigned rail)
{
    char path[128];
    char text[32] = "";
    int fd = open(text_format(path, sizeof(path),
                              "/sys/class/infiniband/rxe%u/ports/1/hw_counters/sent_pkts", rail),
                  O_RDONLY | O_CLOEXEC);
    assert_true(read(fd, text, sizeof(text) - 1) > 0);
    close(fd);
    return strtoull(text, NULL, 10);
}

static uint64_t bytes_sent(struct process *sender, unsigned rail)
{
    const struct stats_traffic *traffic = &sender->counters.file->traffic;
    struct traffic sum = { 0 };
    char device[16];
    text_format(device, sizeof(device), "rxe%u", rail);
    for (uint32_t i = 0; i < traffic_rail_count(traffic); i++)
        if (strcmp(traffic->rails[i].device, device) == 0)
            traffic_sum_rail(traffic, i, &sum);
    return sum.bytes_out;
}

struct feeder {
    struct process *sender;
    int fifo;
    char *data;
    uint64_t fed_bytes;
};

static void feed(struct feeder *feeder, uint64_t bytes)
{
    assert_true(feeder->fed_bytes + bytes <= RAILS_BYTES);
    assert_int_equal(write(feeder->fifo, feeder->data + feeder->fed_bytes, bytes), bytes);
    feeder->fed_bytes += bytes;
}

/*
 * Which rail gets a piece depends on how fast each has been, so the shares are the benchmark's to
 * measure. But a MiB keeps one wire busy for a second, and a rail that idle gets the next piece.
 */
static void feed_until_both_rails_carry(struct feeder *feeder)
{
    const uint64_t packets[] = { packets_sent(0), packets_sent(1) };
    const uint64_t before[] = { bytes_sent(feeder->sender, 0), bytes_sent(feeder->sender, 1) };
    uint64_t carried[] = { 0, 0 };
    while (min_u64(carried[0], carried[1]) < 64 * KIB) {
        feed(feeder, MIB);
        await_counter(feeder->sender, COUNTER_bytes_acknowledged, feeder->fed_bytes);
        for (unsigned rail = 0; rail < 2; rail++)
            carried[rail] = bytes_sent(feeder->sender, rail) - before[rail];
    }
    for (unsigned rail = 0; rail < 2; rail++)
        assert_true(packets_sent(rail) - packets[rail] >= carried[rail] / PACKET_BYTES_MAX);
}

static void shape(const char *interface, unsigned loss_percent)
{
    assert_int_equal(
        shell("tc qdisc replace dev %s root netem rate 8mbit loss %u%%", interface, loss_percent),
        0);
}

/*
 * A rail that is to come back loses its packets instead of being set down. Once Soft-RoCE has
 * failed to send one rdma_cm message for want of a route, it never receives another.
 */
static void lose_for_a_while(struct feeder *feeder, unsigned rail)
{
    char text[64];
    struct process *sender = feeder->sender;
    feed(feeder, MIB);
    shape(text_format(text, sizeof(text), "eth%u", rail), 100);
    await_message(sender,
                  text_format(text, sizeof(text), "198.51.100.%u:7471 is down", 2 + 128 * rail));
    await_counter(sender, COUNTER_bytes_acknowledged, feeder->fed_bytes);
    shape(text_format(text, sizeof(text), "eth%u", rail), 0);
    await_message(sender,
                  text_format(text, sizeof(text), "198.51.100.%u:7471 is back", 2 + 128 * rail));
    feed_until_both_rails_carry(feeder);
}

static void send_over_two_rails_and_lose_each(void **state)
{
    make_generated("input", RAILS_BYTES);
    struct feeder feeder = { .data = file_read("input", NULL) };
    assert_int_equal(mkfifo("fifo", 0600), 0);
    shape("eth0", 0);
    shape("eth1", 0);
    /* The broker's start must not decide which rail is the link's first. */
    run(0, "srcd " RAILS "sender.input=/dev/null pipeline.stream=empty");
    feeder.sender = spawn("srcd " RAILS);
    feeder.fifo = open("fifo", O_WRONLY | O_CLOEXEC);
    await_ready(feeder.sender);
    feed_until_both_rails_carry(&feeder);

    lose_for_a_while(&feeder, 1);
    assert_int_equal(counter_of(feeder.sender, COUNTER_links_lost), 0);
    lose_for_a_while(&feeder, 0);
    assert_int_equal(counter_of(feeder.sender, COUNTER_links_lost), 1);

    feed(&feeder, MIB);
    assert_int_equal(shell("ip link set eth1 down && tc qdisc delete dev eth0 root"), 0);
    feed(&feeder, RAILS_BYTES - feeder.fed_bytes);
    close(feeder.fifo);
    expect_exit(feeder.sender, 0);
    free(feeder.data);
}

static void receive_over_two_rails(void **state)
{
    make_generated("input", RAILS_BYTES);
    struct process *broker = spawn("brokerd " RAILS);
    await_message(broker, "stream default: ended at position");
    end_process(broker, SIGTERM);
    assert_same_files(run(0, "weir log cat weir-log default")->out, "input");
}

/* A guest's are ours to reserve. */
static void pools_take_huge_pages_while_there_are_any(void **state)
{
    static const char *const schemes[] = { "verbs", "shm", "tcp" };
    static const uint64_t buffers[] = { 1, 3, 1 }; /* shm has two in reserve */
    make_input("input", BYTES);
    for (size_t i = 0; i <= COUNT_OF(schemes); i++) {
        bool has_any = i < COUNT_OF(schemes);
        assert_int_equal(shell("echo %d >/proc/sys/vm/nr_hugepages", has_any ? 64 : 0), 0);
        run(0,
            "weir run --json result pipeline.network_protocol=%s sender.input=input "
            "receiver.output=output "
            "receiver.overwrite=true pipeline.peer_timeout=60s",
            schemes[i % COUNT_OF(schemes)]);
        assert_same_files("output", "input");
        json_t *result = json_load_file("result", 0, NULL);
        json_t *core = json_array_get(json_at(result, "sender.cores"), 0);
        assert_int_equal(json_integer_value(json_at(core, "huge_page_bytes")),
                         has_any ? align_up(buffers[i] * BYTES, 2 * MIB) : 0);
        json_decref(result);
    }
}

static void the_doctor_finds_a_small_mtu_and_a_port_that_is_down(void **state)
{
    static const char doctor[] = "weir doctor --role broker --json " PASSED;
    assert_int_equal(shell("ip link set eth1 mtu 1500"), 0);
    check_contains(output_of(run(0, doctor)), "1024 on rxe1/1, which can do 4096");
    check_contains(output_of(run(0, doctor)), "ip link set eth1 mtu 4200");
    assert_int_equal(shell("ip link set eth1 down"), 0);
    const char *report = output_of(run(1, doctor));
    check_contains(report, "rxe1/1 is down");
    check_contains(report, "no active RDMA port here has the address 198.51.100.130");
    check_contains(report, "which on this host is 198.51.100.2\"");
}

static void a_daemon_on_another_interface_lists_those_that_would_work(void **state)
{
    assert_int_equal(shell("ip link add plain type dummy && ip link set plain up && "
                           "ip address add 203.0.113.1/24 dev plain"),
                     0);
    static const char settings[] = "broker.address=verbs://203.0.113.1:7470 "
                                   "pipeline.reconnect_timeout=0 pipeline.key_file=key";
    static const char advice[] = "which on this host is 198.51.100.2 or 198.51.100.130";
    check_contains(errors_of(run(2, "brokerd %s", settings)), advice);
    check_contains(errors_of(run(1, "srcd generate %s", settings)), advice);
    check_contains(errors_of(run(1, "sinkd %s", settings)), advice);
}

static void a_broker_listens_again_after_its_bond_fails_over(void **state)
{
    static const char bonded[] = "broker.address=verbs://203.0.113.129:7470" COMMON;
    assert_int_equal(
        shell("set -e; ip link add pair type bond mode active-backup fail_over_mac active; "
              "for port in left right; do ip link add $port type dummy; "
              "ip link set $port master pair; done; "
              "ip address add 203.0.113.129/25 dev pair; ip link set pair up; "
              "rdma link add rxe2 type rxe netdev pair"),
        0);
    struct process *broker = spawn("brokerd %s", bonded);
    await_ready(broker);
    assert_int_equal(shell("ip link set pair type bond active_slave right"), 0);
    await_message(broker, "listening on verbs://203.0.113.129:7470 again");
    run(0, "srcd pipeline.total_data_bytes=1MB %s", bonded);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest first[] = {
        pair_test(there_and_back), pair_test(use_the_second_rail),
        pair_test(coordinate_both_guests), pair_test(send_over_two_rails_and_lose_each),
        pair_test(a_broker_listens_again_after_its_bond_fails_over)
    };
    const struct CMUnitTest second[] = {
        pair_test(store_and_forward),
        pair_test(pull_from_the_other_guest),
        pair_test(serve_as_an_agent),
        pair_test(receive_over_two_rails),
        pair_test(pools_take_huge_pages_while_there_are_any),
        pair_test(a_daemon_on_another_interface_lists_those_that_would_work),
        pair_test(the_doctor_finds_a_small_mtu_and_a_port_that_is_down)
    };
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (argc > 1 && strcmp(argv[1], "1") == 0)
        return cmocka_run_group_tests(first, NULL, NULL);
    return cmocka_run_group_tests(second, NULL, NULL);
}
