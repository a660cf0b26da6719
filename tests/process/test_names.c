/*
 * Brokers are reached by name, on the transport that the command line gives. The names are in a
 * private /etc/hosts, and no name server is asked.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/devices.h"
#include "support/cluster.h"

#define TRUSTING " pipeline.trust_network=true"
#define SMALL TRUSTING " sender_to_broker.message_size=64KiB broker_to_receiver.message_size=64KiB"
#define ONE_ATTEMPT " pipeline.reconnect_timeout=0"
#define UNRESOLVED "cannot resolve host \"broker\""
#define UNREACHABLE "\"broker\" gives only the loopback address 127.0.1.1 here, so no other host"

/* Two addresses of this host that the transport can use. */
static const char *own[2] = { "10.8.0.1", "10.8.1.1" };

PRINTF_LIKE(1, 2) static void publish(const char *format, ...)
{
    char lines[512];
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(lines, sizeof(lines), format, arguments);
    va_end(arguments);
    file_write_text("hosts", text_format(text, sizeof(text), "127.0.0.1 localhost\n%s\n", lines));
}

static int enter(void **state)
{
    int status = scratch_enter(state);
    publish("# no names yet");
    file_write_text("nsswitch.conf", "hosts: files\n");
    make_input("input", 300001);
    return status | mount("hosts", "/etc/hosts", "", MS_BIND, NULL) |
           mount("nsswitch.conf", "/etc/nsswitch.conf", "", MS_BIND, NULL);
}

static int leave(void **state)
{
    int status = processes_leave(state);
    return status | umount2("/etc/hosts", MNT_DETACH) | umount2("/etc/nsswitch.conf", MNT_DETACH);
}

static struct process *start_broker_at(const char *host, unsigned port)
{
    char settings[256];
    return start_broker(text_format(settings, sizeof(settings),
                                    "broker.address=%s://%s:%u" TRUSTING, test_scheme, host, port));
}

static unsigned port_of(struct process *broker, unsigned rail)
{
    struct address_list list;
    struct error err;
    check_ok(address_parse_list(&list, broker->counters.file->facts[FACT_address], "", &err), &err);
    return list.items[rail].port;
}

static const char *by_name(unsigned port)
{
    static char setting[128];
    return text_format(setting, sizeof(setting), "broker.address=%s://broker:%u", test_scheme,
                       port);
}

static void a_name_that_does_not_resolve_yet_is_waited_for(void **state)
{
    const char *address = by_name(port_of(start_broker_at(own[0], 0), 0));
    struct process *receiver = spawn("sinkd output %s" SMALL, address);
    struct process *sender = spawn("srcd input %s" SMALL, address);
    await_message(receiver, UNRESOLVED);
    await_message(sender, UNRESOLVED);
    publish("%s broker", own[0]);
    expect_exit(sender, 0);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

static void a_name_that_never_resolves_is_reported(void **state)
{
    static const char *const clients[] = { "srcd input" SMALL, "sinkd" SMALL };
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        check_contains(
            errors_of(run(1, "%s %s pipeline.reconnect_timeout=50ms", clients[i], by_name(1))),
            "error: stream default: " UNRESOLVED);
        check_contains(errors_of(run(2, "%s %s --check", clients[i], by_name(1))),
                       "broker.address: " UNRESOLVED);
    }
    check_contains(errors_of(run(1, "weir stream list %s", by_name(1))), UNRESOLVED);
    check_contains(errors_of(run(2, "brokerd %s", by_name(0))), UNRESOLVED);
    check_contains(output_of(run(1, "weir doctor %s", by_name(1))), UNRESOLVED);
}

/* Whichever way the system sorts them, the broker is once at an address that is not the first. */
static void one_attempt_tries_every_address(void **state)
{
    publish("127.0.1.1 broker\n::1 broker\n%s broker\n%s broker", own[0], own[1]);
    for (unsigned i = 0; i < COUNT_OF(own); i++) {
        struct process *broker = start_broker_at(own[i], 0);
        const char *address = by_name(port_of(broker, 0));
        run(0, "srcd input %s pipeline.stream=s%u" SMALL ONE_ATTEMPT, address, i);
        run(0, "sinkd output %s pipeline.stream=s%u receiver.bind=%s" SMALL ONE_ATTEMPT, address, i,
            own[i]);
        assert_same_files("output", "input");
        assert_int_equal(unlink("output"), 0);
        check_contains(output_of(run(0, "weir stream list %s" TRUSTING, address)), "ended");
        end_process(broker, SIGTERM);
        /* A NIC has no loopback address, so those are not even dialed on verbs. */
        check_contains(errors_of(run(1, "sinkd %s" SMALL ONE_ATTEMPT, address)),
                       strcmp(test_scheme, "verbs") == 0
                           ? "none of the 2 addresses of broker answers"
                           : "none of the 4 addresses of broker answers");
    }
}

static void a_client_follows_a_name_that_has_moved(void **state)
{
    publish("%s broker", own[0]);
    struct process *broker = start_broker_at(own[0], 0);
    unsigned port = port_of(broker, 0);
    char stale[128];
    struct process *receiver = spawn("sinkd output %s" SMALL, by_name(port));
    await_counter(receiver, COUNTER_links, 1);
    end_process(broker, SIGTERM);
    await_message(receiver, text_format(stale, sizeof(stale), "broker:%u (%s)", port, own[0]));
    broker = start_broker_at(own[1], port);
    publish("%s broker", own[1]);
    run(0, "srcd input %s" SMALL, address_of(broker));
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

/* Starts a broker with two rails, and writes the setting that names them "one" and "two". */
static struct process *start_on_two_rails(char setting[256], const char *more)
{
    struct process *broker =
        start_broker(text_format(setting, 256, "broker.address=%s://%s:0,%s://%s:0 %s" TRUSTING,
                                 test_scheme, own[0], test_scheme, own[1], more));
    text_format(setting, 256, "broker.address=%s://one:%u,%s://two:%u", test_scheme,
                port_of(broker, 0), test_scheme, port_of(broker, 1));
    return broker;
}

static void a_rail_joins_an_open_link_once_its_name_resolves(void **state)
{
    char address[256];
    start_on_two_rails(address, "");
    publish("%s two", own[1]);
    struct process *receiver = spawn("sinkd output %s" SMALL, address);
    await_message(receiver, "is down, and the others carry its share: cannot resolve host \"one\"");
    publish("%s two\n%s one\n%s one", own[1], own[1], own[0]);
    await_message(receiver, "is back");
    run(0, "srcd input %s" SMALL, address);
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
    assert_int_equal(counter_of(receiver, COUNTER_links_lost), 0);
}

static void a_passthrough_sender_listens_on_rails_whose_names_came_late(void **state)
{
    char address[256];
    struct process *broker = start_on_two_rails(address, "broker.forward_strategy=passthrough");
    struct process *sender =
        spawn("srcd input %s sender.bind=%s,%s" SMALL, address, own[0], own[1]);
    await_message(sender, "cannot resolve host \"two\"");
    /* One attempt's lookups may see only one name, so the broker is away until a later one. */
    end_process(broker, SIGTERM);
    publish("%s one\n%s two", own[0], own[1]);
    await_message(sender, "cannot connect to");
    restart_broker(broker, "broker.forward_strategy=passthrough" TRUSTING);
    run(0, "sinkd output %s" SMALL, address);
    expect_exit(sender, 0);
    assert_same_files("output", "input");
    const char *told = strstr(errors_of(sender), "receivers will pull from");
    assert_non_null(told);
    check_contains(told, own[0]);
    check_contains(told, own[1]);
}

/* With a FIFO for /etc/hosts, a lookup lasts for as long as this test holds the other end. */
static void a_lookup_that_hangs_does_not_stop_the_reactor(void **state)
{
    struct process *receiver = spawn("sinkd %s" SMALL, by_name(1));
    await_message(receiver, UNRESOLVED);
    assert_int_equal(mkfifo("stuck", 0600), 0);
    assert_int_equal(mount("stuck", "/etc/hosts", "", MS_BIND, NULL), 0);
    int writer = open("stuck", O_WRONLY | O_CLOEXEC);
    assert_int_equal(umount2("/etc/hosts", MNT_DETACH), 0);
    assert_true(writer >= 0);
    kill(receiver->pid, SIGTERM);
    await_message(receiver, "the receiver was stopped");
    close(writer);
    expect_exit(receiver, 1);
}

static void a_broker_whose_name_is_only_loopback_says_so(void **state)
{
    publish("127.0.1.1 broker");
    check_contains(errors_of(run(0, "brokerd --check %s", by_name(0))), UNREACHABLE);
    check_contains(errors_of(run(0, "srcd input --check broker.address=127.0.0.1:1 "
                                    "sender.address=broker:0")),
                   UNREACHABLE);
    struct process *doctor = spawn("weir doctor --json %s", by_name(1));
    await_exit(doctor);
    check_contains(output_of(doctor), "127.0.1.1 here, so no other host can reach it");
    struct process *broker = spawn("brokerd %s" TRUSTING, by_name(0));
    await_message(broker, UNREACHABLE);
    end_process(broker, SIGTERM);

    static const char *const meant[] = { "localhost:0", "127.0.1.1:0", "shm://broker:0" };
    for (size_t i = 0; i < COUNT_OF(meant); i++)
        assert_null(strstr(errors_of(run(0, "brokerd --check broker.address=%s", meant[i])),
                           "no other host"));
}

static void a_broker_prefers_the_address_that_others_reach(void **state)
{
    publish("127.0.1.1 broker\n%s broker", own[1]);
    struct process *broker = start_broker_at("broker", 0);
    assert_null(strstr(errors_of(broker), "no other host"));
    run(0, "weir stream list broker.address=%s://%s:%u" TRUSTING, test_scheme, own[1],
        port_of(broker, 0));
}

/* libfabric offers only interfaces that have a carrier, and that comes a moment after "up". */
static bool add_interfaces(void)
{
    return shell("ip link add near type veth peer name far && ip address add %s/24 dev near && "
                 "ip address add %s/24 dev far && ip link set near up && ip link set far up && "
                 "timeout 60 sh -c 'until [ $(ip link show type veth | grep -c state.UP) = 2 ]; "
                 "do sleep 0.01; done'",
                 own[0], own[1]) == 0;
}

/* Returns the exit status for a host that cannot run these tests, or 0. */
static int isolate(void)
{
    static struct address_list rdma;
    if (test_is_on_verbs()) {
        host_rdma_addresses(&rdma);
        own[0] = rdma.items[0].host;
        own[1] = rdma.items[1].host;
    } else {
        int status = cluster_create();
        if (status != 0 || !add_interfaces())
            return status != 0 ? status : EXIT_FAILURE;
    }
    if ((test_is_on_verbs() && rdma.count < 2) || unshare(CLONE_NEWNS) < 0 ||
        mount("", "/", "", MS_REC | MS_PRIVATE, NULL) < 0) {
        print_error("This host allows no mount namespace, or lacks two addresses.\n");
        return getenv("CI") != NULL ? EXIT_FAILURE : SKIPPED;
    }
    /* The cache daemon would answer from the host's own files and servers. */
    if (access("/var/run/nscd", F_OK) == 0 && mount("", "/var/run/nscd", "tmpfs", 0, NULL) < 0)
        return EXIT_FAILURE;
    return setenv("RESOLV_MULTI", "on", true);
}

#define name_test(name) cmocka_unit_test_setup_teardown(name, enter, leave)

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        name_test(a_name_that_does_not_resolve_yet_is_waited_for),
        name_test(a_name_that_never_resolves_is_reported),
        name_test(one_attempt_tries_every_address),
        name_test(a_client_follows_a_name_that_has_moved),
        name_test(a_rail_joins_an_open_link_once_its_name_resolves),
        name_test(a_passthrough_sender_listens_on_rails_whose_names_came_late),
        name_test(a_lookup_that_hangs_does_not_stop_the_reactor),
        name_test(a_broker_whose_name_is_only_loopback_says_so),
        name_test(a_broker_prefers_the_address_that_others_reach),
    };
    choose_transport(argc, argv);
    int status = isolate();
    return status != 0 ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
