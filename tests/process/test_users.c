/*
 * With no key, who may deal with whom on one host. The other users are numbers that no account
 * has, so most cases need root.
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/address.h"
#include "host/users.h"
#include "support/confine.h"
#include "support/process.h"
#include "support/sockets.h"

#define ALICE 54321
#define BOB 54322
#define PACKAGED 54323

#define SMALL " sender_to_broker.message_size=16KiB "
#define FOREVER_TRYING " pipeline.reconnect_timeout=forever "
#define SPREAD " sender_to_broker.channels=4 broker_to_receiver.channels=4 "
#define NOT_ADMITTED "user 54322 is not admitted"
#define NOT_TRUSTED "user 54322 listens on"

static const char *const clients[] = {
    ("srcd sender.input=input" SMALL FOREVER_TRYING),
    ("sinkd receiver.output=output" FOREVER_TRYING),
    "weir stream list",
    "weir stream end",
    "weir stream delete default",
};

static bool is_on(const char *scheme)
{
    return strcmp(test_scheme, scheme) == 0;
}

static bool is_on_ofi(void)
{
    return strncmp(test_scheme, "ofi", 3) == 0;
}

/* Nothing is left to the modes of files. */
static void prepare(void)
{
    if (geteuid() != USER_ROOT)
        skip();
    umask(0);
    make_input("input", 300001);
}

static void prepare_on_tcp(void)
{
    if (!is_on("tcp"))
        skip();
    prepare();
}

static uid_t next_user;

/* Only this process sees the packaged account. */
static void become_next_user(void)
{
    if (access("passwd", F_OK) == 0 && mount("passwd", "/etc/passwd", NULL, MS_BIND, NULL) < 0)
        _exit(126);
    become_user(next_user);
}

static void enter_own_mounts(void)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        _exit(126);
}

static void become_next_user_in_own_mounts(void)
{
    enter_own_mounts();
    become_next_user();
}

static void as(uid_t user)
{
    next_user = user;
    before_next_exec =
        access("passwd", F_OK) == 0 ? become_next_user_in_own_mounts : become_next_user;
}

static void need_mounts(void)
{
    if (shell("unshare --mount true 2>/dev/null") != 0)
        skip();
}

/* The programs load the ofi module from the build folder. */
static void need_programs_for_all(void)
{
    if (is_on_ofi() &&
        shell("setpriv --reuid %d --regid %d --clear-groups test -x " WEIR_BIN_DIR "/srcd", BOB,
              BOB) != 0)
        skip();
}

static void transfer(struct process *broker, uid_t sender, uid_t receiver, const char *settings)
{
    static unsigned count;
    char output[32];
    text_format(output, sizeof(output), "output%u", ++count);
    as(receiver);
    struct process *sinkd = spawn("sinkd %s pipeline.stream=s%u receiver.output=%s %s" SMALL,
                                  address_of(broker), count, output, settings);
    as(sender);
    run(0, "srcd %s pipeline.stream=s%u sender.input=input %s" SMALL, address_of(broker), count,
        settings);
    expect_exit(sinkd, 0);
    assert_same_files("input", output);
}

static void expect_all_refused(struct process *broker, uid_t user, const char *cause)
{
    /* libfabric is slow to start. */
    for (size_t i = 0; i < (is_on_ofi() ? 1 : COUNT_OF(clients)); i++) {
        as(user);
        struct process *client = run(2, "%s %s", clients[i], address_of(broker));
        check_contains(errors_of(client), cause);
        check_contains(errors_of(client), "connect as");
    }
    struct stat status;
    assert_true(stat("output", &status) < 0 || status.st_size == 0);
}

static void no_other_user_is_admitted(void **state)
{
    prepare();
    need_programs_for_all();
    struct process *broker = start_broker("");
    run(0, "srcd %s sender.input=input sender.on_eof=keep_open" SMALL, address_of(broker));
    expect_all_refused(broker, BOB, is_on("ofi+shm") ? "only one user's" : NOT_ADMITTED);
    const char *status =
        output_of(run(0, "weir stream stat default --json %s", address_of(broker)));
    json_t *stream = json_loads(status, 0, NULL);
    assert_string_equal(json_string_value(json_at(stream, "state")), "open");
    assert_int_equal(number_at(stream, "end.offset"), 300001);
    json_decref(stream);
    /* A client's own settings do not count. */
    if (!is_on_ofi()) {
        as(BOB);
        run(2, "weir stream list %s pipeline.trust_network=true", address_of(broker));
        await_message(broker, NOT_ADMITTED);
    }
}

static void no_other_users_broker_is_trusted(void **state)
{
    prepare();
    need_programs_for_all();
    as(BOB);
    struct process *impostor = start_broker("pipeline.trust_network=true");
    expect_all_refused(impostor, USER_ROOT, NOT_TRUSTED);
    as(ALICE);
    struct process *doctor = run(1, "weir doctor --role sender %s", address_of(impostor));
    check_contains(output_of(doctor), NOT_TRUSTED);
    assert_int_equal(count_matches("log/default*"), 0);
}

static void one_user_needs_no_set_up(void **state)
{
    prepare();
    as(ALICE);
    struct process *broker = start_broker("broker.forward_strategy=passthrough");
    transfer(broker, ALICE, ALICE, SPREAD);
}

static void a_key_or_a_trusted_network_joins_any_users(void **state)
{
    static const char *const ways[] = { "pipeline.key_file=key", "pipeline.trust_network=true" };
    prepare();
    run(0, "weir keygen key");
    assert_int_equal(chown("key", ALICE, BOB) | chmod("key", 0640), 0);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        as(ALICE);
        struct process *broker = start_broker(ways[i]);
        transfer(broker, BOB, USER_ROOT, ways[i]);
        end_process(broker, SIGTERM);
    }
}

/* Passthrough's receivers call the sender, so each of the two calls the other. */
static void root_and_the_packaged_user_work_together(void **state)
{
    prepare();
    need_mounts();
    file_write_text("passwd", "root:x:0:0::/:/bin/sh\nweir:x:54323:54323::/:/bin/false\n");
    umask(022);
    assert_int_equal(chown(".", PACKAGED, PACKAGED), 0);
    as(PACKAGED);
    struct process *broker = start_broker("broker.forward_strategy=passthrough");
    transfer(broker, USER_ROOT, PACKAGED, SPREAD);
    transfer(broker, PACKAGED, USER_ROOT, SPREAD);
    as(BOB);
    check_contains(errors_of(run(2, "weir stream list %s", address_of(broker))),
                   is_on("shm") ? "its socket is another user's" : NOT_ADMITTED);
}

/* The broker lets both in, and each of them still looks at the other. */
static void passthrough_joins_no_other_users(void **state)
{
    static const char *const cases[][3] = {
        { "false", "true", NOT_ADMITTED },
        { "true", "false", "user 54321 listens on" },
    };
    prepare();
    struct process *broker =
        start_broker("broker.forward_strategy=passthrough pipeline.trust_network=true");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        as(ALICE);
        spawn("srcd %s sender.input=input pipeline.stream=s%zu pipeline.trust_network=%s" SMALL,
              address_of(broker), i, cases[i][0]);
        as(BOB);
        struct process *receiver =
            run(2, "sinkd %s pipeline.stream=s%zu pipeline.trust_network=%s" SMALL FOREVER_TRYING,
                address_of(broker), i, cases[i][1]);
        check_contains(errors_of(receiver), cases[i][2]);
        assert_int_equal(counter_of(receiver, COUNTER_bytes_received), 0);
    }
}

static int socket_of_user(uid_t user)
{
    assert_int_equal(seteuid(user), 0);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(seteuid(USER_ROOT), 0);
    return fd;
}

static int listen_as(uid_t user, struct sockaddr_in *bound)
{
    int fd = socket_of_user(user);
    *bound = listen_on_loopback(fd);
    return fd;
}

static int accept_as(uid_t user, int listener)
{
    assert_int_equal(seteuid(user), 0);
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    assert_int_equal(seteuid(USER_ROOT), 0);
    return fd;
}

static void expect_peer(int fd, int status, uid_t user)
{
    uid_t found = USER_ROOT;
    assert_int_equal(user_of_peer(fd, &found), status);
    assert_int_equal(found, user);
}

static void a_socket_that_nobody_holds_is_not_roots(void **state)
{
    struct sockaddr_in bound;
    char byte = 0;
    prepare_on_tcp();
    int listener = listen_as(BOB, &bound);
    int caller = socket_of_user(ALICE);
    assert_int_equal(connect(caller, (struct sockaddr *)&bound, sizeof(bound)), 0);
    expect_peer(caller, -EINPROGRESS, USER_UNKNOWN);
    int called = accept_as(BOB, listener);
    expect_peer(caller, 0, BOB);
    expect_peer(called, 0, ALICE);
    close(caller);
    assert_int_equal(read(called, &byte, 1), 0);
    expect_peer(called, -ECONNRESET, USER_UNKNOWN);
    close(called);
    close(listener);
}

static void an_impostor_hears_nothing_and_costs_a_pipe_nothing(void **state)
{
    struct sockaddr_in bound;
    int waiting_bytes = 0;
    char byte = 0;
    prepare_on_tcp();
    assert_int_equal(mkfifo("fifo", 0600), 0);
    int fifo = open("fifo", O_RDWR | O_CLOEXEC);
    assert_int_equal(write(fifo, "secret\n", 7), 7);
    int listener = listen_as(BOB, &bound);
    struct process *sender =
        spawn("srcd broker.address=127.0.0.1:%d sender.input=fifo", ntohs(bound.sin_port));
    await_stall(sender, STALL_CONNECTING); /* with the connection not yet accepted */
    int called = accept_as(BOB, listener);
    assert_int_equal(read(called, &byte, 1), 0);
    check_contains(errors_of(finished(sender, 2)), NOT_TRUSTED);
    assert_int_equal(ioctl(fifo, FIONREAD, &waiting_bytes), 0);
    assert_int_equal(waiting_bytes, 7);
    close(called);
    close(listener);
    close(fifo);
}

static void a_sender_waits_out_an_impostor_in_its_brokers_place(void **state)
{
    prepare_on_tcp();
    assert_int_equal(mkfifo("fifo", 0600), 0);
    int fifo = open("fifo", O_RDWR | O_CLOEXEC);
    struct process *broker = start_broker("");
    struct process *sender =
        spawn("srcd %s sender.input=fifo sender.framing=lines" FOREVER_TRYING, address_of(broker));
    assert_int_equal(write(fifo, "one\n", 4), 4);
    await_counter(broker, COUNTER_messages_received, 1);
    end_process(broker, SIGTERM);
    assert_int_equal(write(fifo, "two\n", 4), 4);
    close(fifo);

    as(BOB);
    struct process *impostor = restart_broker(broker, "broker.log_dir=other");
    await_message(sender, NOT_TRUSTED);
    end_process(impostor, SIGTERM);
    assert_int_equal(count_matches("other/default*"), 0);
    broker = restart_broker(broker, "");
    expect_exit(sender, 0);
    run(0, "sinkd %s receiver.output=output receiver.framing=lines", address_of(broker));
    assert_file_holds("output", "one\ntwo\n");
}

static void each_rail_is_checked(void **state)
{
    char first[ADDRESS_TEXT_BYTES];
    prepare_on_tcp();
    struct process *broker = start_broker("");
    as(BOB);
    struct process *impostor = start_broker("broker.log_dir=other");
    text_format(first, sizeof(first), "%s", address_of(broker));
    struct process *receiver =
        spawn("sinkd %s,%s receiver.output=output", first, strchr(address_of(impostor), '=') + 1);
    await_message(receiver, NOT_TRUSTED);
    run(0, "srcd %s sender.input=input" SMALL, first);
    expect_exit(receiver, 0);
    assert_same_files("input", "output");
}

static void ipv6_is_checked_too(void **state)
{
    prepare_on_tcp();
    if (shell("grep -qs ' lo$' /proc/net/if_inet6") != 0)
        skip();
    as(BOB);
    struct process *broker = start_broker("broker.address=tcp://[::1]:0");
    transfer(broker, BOB, BOB, "");
    as(ALICE);
    check_contains(errors_of(run(2, "weir stream list %s", address_of(broker))), NOT_TRUSTED);
    as(ALICE);
    check_contains(
        errors_of(run(2, "weir stream list %s pipeline.trust_network=true", address_of(broker))),
        "user 54321 is not admitted");
}

static void a_network_is_trusted_only_when_said(void **state)
{
    if (!test_is_on_verbs())
        skip();
    make_input("input", 1000);
    struct process *broker = start_broker("");
    for (size_t i = 0; i < 3; i++)
        check_contains(
            errors_of(run(2, "%s %s pipeline.trust_network=false", clients[i], address_of(broker))),
            "or set pipeline.trust_network = true on both");
    assert_int_equal(count_matches("log/default*"), 0);
    run(0, "weir stream list %s", address_of(broker));
}

/* Alice's default runtime folder, which Bob has made first or can write to. */
static void become_alice_with_a_shared_folder(void)
{
    enter_own_mounts();
    unsetenv("WEIR_RUNTIME_DIR");
    if (mount("shm", "/dev/shm", NULL, MS_BIND, NULL) < 0)
        _exit(126);
    become_user(ALICE);
}

static void a_runtime_folder_that_others_can_fill_is_not_used(void **state)
{
    static const char folder[] = "shm/weir-54321";
    prepare_on_tcp();
    need_mounts();
    assert_int_equal(shell("mkdir -p -m 777 %s", folder), 0);
    for (uid_t owner = ALICE; owner <= BOB; owner++) {
        const char *cause = owner == BOB ? "is not a folder of this user's" : "others can write";
        assert_int_equal(chown(folder, owner, owner), 0);
        before_next_exec = become_alice_with_a_shared_folder;
        check_contains(errors_of(run(2, "brokerd broker.address=shm://localhost:0")), cause);
        before_next_exec = become_alice_with_a_shared_folder;
        await_message(spawn("rdma-stat 1"), cause);
    }
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(no_other_user_is_admitted),
        process_test(no_other_users_broker_is_trusted),
        process_test(one_user_needs_no_set_up),
        process_test(a_key_or_a_trusted_network_joins_any_users),
        process_test(root_and_the_packaged_user_work_together),
        process_test(passthrough_joins_no_other_users),
        process_test(a_socket_that_nobody_holds_is_not_roots),
        process_test(an_impostor_hears_nothing_and_costs_a_pipe_nothing),
        process_test(a_sender_waits_out_an_impostor_in_its_brokers_place),
        process_test(each_rail_is_checked),
        process_test(ipv6_is_checked_too),
        process_test(a_network_is_trusted_only_when_said),
        process_test(a_runtime_folder_that_others_can_fill_is_not_used),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
