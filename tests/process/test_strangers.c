/* Key files, and callers that have no key, talk nonsense or say nothing. All on loopback. */
#include <netinet/in.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/key.h"
#include "hop/frames.h"
#include "support/process.h"
#include "support/sockets.h"
#include "transport/socket/socket.h"

#define DIGITS "00112233445566778899aabbccddeeff00112233445566778899AABBCCDDEEFF"
#define KEYED " pipeline.key_file=key sender_to_broker.message_size=16KiB "

static void write_key(const char *path, const char *text, mode_t mode)
{
    file_write_text(path, text);
    assert_int_equal(chmod(path, mode), 0);
}

static void keygen_makes_a_private_key_and_replaces_none(void **state)
{
    struct stat status;
    run(0, "weir keygen key");
    run(0, "weir keygen other");
    assert_int_equal(stat("key", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(shell("cp key before && ! cmp -s key other"), 0);
    check_contains(errors_of(run(2, "weir keygen key")), "key exists");
    assert_same_files("key", "before");
    run(0, "brokerd --check broker.address=0.0.0.0:7470 pipeline.key_file=key");
    run(0, "brokerd --check broker.address=0.0.0.0:7470 pipeline.trust_network=true");
    run(0, "brokerd --check broker.address=127.9.9.9:7470,shm://0.0.0.0:7470");
}

static void a_key_file_is_taken_as_people_save_it_or_refused(void **state)
{
    static const char *const same[] = { DIGITS, DIGITS "\r\n", "\xef\xbb\xbf " DIGITS " \n\n" };
    static const char *const bad[] = {
        "", "secret\n", DIGITS "00\n", DIGITS "\n" DIGITS "\n",
        "g0112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
    };
    write_key("key", DIGITS "\n", 0640);
    struct process *broker = start_broker(KEYED);
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        write_key("copy", same[i], 0600);
        run(0, "weir stream list %s pipeline.key_file=copy", address_of(broker));
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        write_key("copy", bad[i], 0600);
        check_contains(errors_of(run(2, "srcd --check pipeline.key_file=copy")),
                       "copy is not a key");
    }
    write_key("copy", DIGITS, 0604);
    check_contains(errors_of(run(2, "sinkd pipeline.key_file=copy")), "copy is world-readable");
}

static void say(int fd, const void *words, size_t bytes)
{
    assert_int_equal(send(fd, words, bytes, MSG_NOSIGNAL), bytes);
}

static int greet(struct process *broker, uint16_t version)
{
    const struct greeting greeting = { PROTOCOL_MAGIC, version,
                                       .stream_hash = name_hash("default") };
    int fd = connect_to(broker);
    say(fd, &greeting, sizeof(greeting));
    return fd;
}

static void say_frame(int fd, enum frame_type type, const void *body, uint32_t bytes)
{
    const uint32_t headers[] = { PACKET_MESSAGE, sizeof(struct frame_header) + bytes, type, bytes };
    say(fd, headers, sizeof(headers));
    say(fd, body, bytes);
}

static void say_hello(int fd)
{
    const struct hello hello = { .role = PEER_RECEIVER,
                                 .has_key = true,
                                 .channels = 1,
                                 .rails = 1,
                                 .shape = { KIB, KIB, 1, 1, 0 },
                                 .stream = "default",
                                 .name = "stranger" };
    say_frame(fd, FRAME_HELLO, &hello, sizeof(hello));
}

/* Reads until the broker hangs up. Returns whether it said `part` on the way. */
static bool hear_out(int fd, const char *part)
{
    char answer[4096];
    size_t bytes = 0;
    for (ssize_t got = 0; (got = read(fd, answer + bytes, sizeof(answer) - bytes)) > 0;)
        bytes += (size_t)got;
    close(fd);
    assert_true(bytes < KIB); /* so no payload */
    return memmem(answer, bytes, part, strlen(part)) != NULL;
}

static void another_protocol_version_is_told_both_numbers(void **state)
{
    assert_true(hear_out(greet(start_broker(""), 9),
                         "speaks protocol version 9 and the listening side version 1"));
}

static void nonsense_costs_only_its_own_connection(void **state)
{
    static const char http[] = "GET /a/path/long/enough/to/fill/a/greeting HTTP/1.1\r\n\r\n";
    static const uint32_t packets[][8] = {
        { PACKET_MESSAGE, UINT32_MAX },
        { PACKET_MESSAGE, 24, FRAME_HELLO, UINT32_MAX },
        { PACKET_MESSAGE, 24, FRAME_ACK, 16 },
        { PACKET_MESSAGE, 24, FRAME_PROOF, 16 },
        { PACKET_REPLY, 24 },
        { PACKET_REQUEST, 24, 1, 0, 0, 0, 4096 }, /* for memory */
        { 99, 24 },
    };
    write_key("key", DIGITS, 0600);
    struct process *broker = start_broker(KEYED "broker.retention.bytes=8MiB");
    struct process *receiver = spawn("sinkd %s receiver.lag=block" KEYED, address_of(broker));
    spawn("srcd %s pipeline.total_data_bytes=1PiB" KEYED, address_of(broker));
    await_counter(receiver, COUNTER_bytes_delivered, 1);

    int fd = connect_to(broker);
    say(fd, http, sizeof(http));
    hear_out(fd, "");
    for (size_t i = 0; i < COUNT_OF(packets); i++) {
        say(fd = greet(broker, PROTOCOL_VERSION), packets[i], sizeof(packets[i]));
        hear_out(fd, "");
    }
    say_hello(fd = greet(broker, PROTOCOL_VERSION));
    say_frame(fd, FRAME_PROOF, &(struct proof){ 0 }, sizeof(struct proof));
    assert_true(hear_out(fd, "different keys"));
    assert_null(strstr(errors_of(broker), "receiver stranger attached"));

    await_counter(receiver, COUNTER_bytes_delivered,
                  counter_of(receiver, COUNTER_bytes_delivered) + 1);
    assert_int_equal(counter_of(broker, COUNTER_links_lost), 0);
}

static void silent_callers_keep_nobody_out_and_meet_a_deadline(void **state)
{
    int silent[900];
    write_key("key", DIGITS, 0600);
    struct process *broker = start_broker(KEYED "pipeline.peer_timeout=1h");
    for (size_t i = 0; i < COUNT_OF(silent); i++)
        silent[i] = i % 3 == 0 ? connect_to(broker) : greet(broker, PROTOCOL_VERSION);
    run(0, "srcd %s pipeline.total_data_bytes=1MB" KEYED, address_of(broker));
    hear_out(silent[1], ""); /* the oldest have made room */
    for (size_t i = 0; i < COUNT_OF(silent); i += i == 0 ? 2 : 1)
        close(silent[i]);

    /* Heartbeats do not put the deadline off. */
    end_process(broker, SIGTERM);
    broker = start_broker(KEYED "pipeline.peer_timeout=1s");
    int fd = greet(broker, PROTOCOL_VERSION);
    say_hello(fd);
    const uint32_t heartbeat[] = { PACKET_MESSAGE, sizeof(struct frame_header), FRAME_HEARTBEAT,
                                   0 };
    for (char answer[256]; read(fd, answer, sizeof(answer)) > 0;)
        send(fd, heartbeat, sizeof(heartbeat), MSG_NOSIGNAL);
    close(fd);
    await_message(broker, "turned away");
}

static void the_senders_own_port_needs_the_key_too(void **state)
{
    static const char said[] = "receivers will pull from ";
    char address[ADDRESS_TEXT_BYTES];
    write_key("key", DIGITS, 0600);
    struct process *broker = start_broker(KEYED "broker.forward_strategy=passthrough");
    struct process *sender = spawn("srcd generate %s" KEYED, address_of(broker));
    await_message(sender, said);
    const char *text = strstr(errors_of(sender), said) + strlen(said);
    text_format(address, sizeof(address), "%.*s", (int)strcspn(text, "\n"), text);
    check_contains(errors_of(run(2, "sinkd broker.address=%s", address)),
                   "the listening side has a key and the connecting side has none");
}

/* The test plays a broker that welcomes whoever calls. */
static void a_caller_demands_proof_in_return(void **state)
{
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct sockaddr_in address = listen_on_loopback(listener);
    write_key("key", DIGITS, 0600);
    for (unsigned pretends = 0; pretends < 2; pretends++) {
        struct process *sender =
            spawn("srcd generate broker.address=127.0.0.1:%d" KEYED, ntohs(address.sin_port));
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (pretends) {
            say_frame(fd, FRAME_CHALLENGE, &(struct id){ 0 }, sizeof(struct id));
            say_frame(fd, FRAME_PROOF, &(struct proof){ 0 }, sizeof(struct proof));
        }
        say_frame(fd, FRAME_WELCOME, &(struct welcome){ 0 }, sizeof(struct welcome));
        assert_false(hear_out(fd, "\x11\x22\x33\x44\x55")); /* nor does the key travel */
        check_contains(errors_of(finished(sender, 2)),
                       pretends ? "different keys" : "did not prove the key");
    }
    close(listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(keygen_makes_a_private_key_and_replaces_none),
        process_test(a_key_file_is_taken_as_people_save_it_or_refused),
        process_test(another_protocol_version_is_told_both_numbers),
        process_test(nonsense_costs_only_its_own_connection),
        process_test(silent_callers_keep_nobody_out_and_meet_a_deadline),
        process_test(the_senders_own_port_needs_the_key_too),
        process_test(a_caller_demands_proof_in_return),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
