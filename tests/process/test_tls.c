/* What tls promises beyond any other transport, with real daemons on loopback. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hop/frames.h"
#include "library/program.h"
#include "support/relay.h"
#include "support/sockets.h"
#include "transport/psk.h"

#define SMALL " sender_to_broker.message_size=16KiB "
#define PASSTHROUGH " broker.forward_strategy=passthrough "
#define BOTH " broker.address=tcp://127.0.0.1:0,tls://127.0.0.1:0 "
#define STREAM "beamline-seven"
#define PHRASE "the position of every atom"
/* What formats.md derives from the tests' key, as Python's hmac gives it. */
#define IDENTITY "weir-105fbb9ec8057331186ad728f3a70788-d0aaab78"
#define SECRET "7c236fe4b35f050522cd7a0146e210416b240e224e40d718b428f356d80976fd"

static int on_tls(void **state)
{
    test_scheme = "tls";
    return scratch_enter(state);
}

#define tls_test(name) cmocka_unit_test_setup_teardown(name, on_tls, processes_leave)

static bool holds(const char *path, const void *part, size_t part_bytes)
{
    size_t bytes = 0;
    char *data = file_read(path, &bytes);
    bool is_found = memmem(data, bytes, part, part_bytes) != NULL;
    free(data);
    return is_found;
}

static void a_relay_sees_the_payload_and_the_names_on_tcp_and_not_on_tls(void **state)
{
    static const char *const schemes[] = { "tcp", "tls" };
    const uint32_t hash = name_hash(STREAM);
    const uint32_t greeting[] = { PROTOCOL_MAGIC, PROTOCOL_VERSION, hash };
    assert_int_equal(shell("yes '" PHRASE "' | head -c 300000 >input"), 0);
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        test_scheme = schemes[i];
        struct process *broker = start_broker("");
        const struct relay relay = relay_start(broker, NULL);
        run(0, "srcd %s input pipeline.stream=" STREAM SMALL, relay.address);
        run(0, "sinkd %s output pipeline.stream=" STREAM SMALL, relay.address);
        assert_same_files("output", "input");
        relay_stop(&relay);
        bool is_plain = !test_is_on_tls();
        assert_int_equal(holds("to_broker", PHRASE, strlen(PHRASE)), is_plain);
        assert_int_equal(holds("to_client", PHRASE, strlen(PHRASE)), is_plain);
        assert_int_equal(holds("to_broker", STREAM, strlen(STREAM)), is_plain);
        assert_int_equal(holds("to_broker", greeting, sizeof(greeting)), is_plain);
        end_process(broker, SIGTERM);
        assert_int_equal(shell("rm -r log output"), 0);
    }
}

/* A key update has five bytes, a type and a tag. No record with a packet is so short. */
static void a_long_transfer_has_full_records_and_updates_its_key(void **state)
{
    size_t bytes = 0;
    uint64_t records = 0;
    uint64_t updates = 0;
    struct process *broker = start_broker("");
    const struct relay relay = relay_start(broker, NULL);
    run(0, "srcd %s pipeline.total_data_bytes=66MiB", relay.address);
    relay_stop(&relay);
    assert_int_equal(counter_of(broker, COUNTER_links_lost), 0);
    uint8_t *data = (uint8_t *)file_read("to_broker", &bytes);
    for (size_t at = 0, length = 0; at + 5 <= bytes; at += 5 + length, records++) {
        length = (size_t)data[at + 3] << 8 | data[at + 4];
        updates += length == 5 + 1 + 16;
    }
    free(data);
    assert_int_equal(updates, 1);
    assert_in_range(records, 66 * MIB / (16 * KIB), 66 * MIB / (15 * KIB));
}

/* The caller frees what it gives, which is NULL if the handshake has failed. */
static SSL *shake_hands(SSL_CTX *context, int fd, int newest_version)
{
    static struct psk psk = { .identity = IDENTITY };
    OPENSSL_hexstr2buf_ex(psk.secret.bytes, sizeof(psk.secret.bytes), NULL, SECRET, '\0');
    SSL *tls = psk_create_end(context, &psk, true);
    SSL_set_fd(tls, fd);
    SSL_set_options(tls, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_set_max_proto_version(tls, newest_version);
    if (SSL_connect(tls) == 1)
        return tls;
    SSL_free(tls);
    ERR_clear_error();
    return NULL;
}

static void the_handshake_is_that_of_the_format_and_no_weaker_one_is_taken(void **state)
{
    SSL_CTX *context = NULL;
    struct error err;
    char byte = 0;
    struct process *broker = start_broker("");
    check_ok(psk_create_context(&context, &err), &err);
    int fd = connect_to(broker);
    assert_null(shake_hands(context, fd, TLS1_2_VERSION));
    close(fd);

    fd = connect_to(broker);
    SSL *tls = shake_hands(context, fd, TLS1_3_VERSION);
    assert_non_null(tls);
    assert_string_equal(SSL_get_cipher_name(tls), "TLS_AES_128_GCM_SHA256");
    assert_int_not_equal(SSL_get_negotiated_group(tls), NID_undef); /* so keys were exchanged */
    shutdown(fd, SHUT_WR);
    assert_int_equal(read(fd, &byte, 1), 0); /* so there is no ticket */
    close(fd);
    SSL_free(tls);
    SSL_CTX_free(context);
}

static void without_a_key_it_is_refused_with_the_remedy(void **state)
{
    static const char *const commands[] = {
        "brokerd --check",
        "srcd generate",
        "sinkd",
        "weir stream list",
        "srcd --check generate sender.connect=tcp://127.0.0.1:1 sender.address=tls://127.0.0.1:0",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        check_contains(errors_of(run(2,
                                     "%s broker.address=tls://127.0.0.1:1 pipeline.key_file= "
                                     "pipeline.trust_network=true",
                                     commands[i])),
                       "tls needs a key; give both sides a pipeline.key_file");
}

/* The port of a broker that listens on BOTH. */
static unsigned port_of(const struct process *broker, const char *scheme)
{
    struct address_list list;
    struct error err;
    check_ok(address_parse_list(&list, broker->counters.file->facts[FACT_address], "", &err), &err);
    return list.items[strcmp(scheme, "tls") == 0].port;
}

static void a_wrong_scheme_or_key_is_told_and_not_tried_again(void **state)
{
    static const char *const callers[] = { "srcd generate", "sinkd", "weir stream list" };
    static const struct {
        const char *scheme;
        const char *port;
        const char *key;
        const char *news;
    } mistakes[] = {
        { "tcp", "tls", TLS_KEY_FILE, "it listens with TLS; write its address with tls://" },
        { "tls", "tcp", TLS_KEY_FILE, "it listens without TLS" },
        { "tls", "tls", "other.key", "the two sides have different keys" },
    };
    char settings[128];
    run(0, "weir keygen other.key");
    struct process *broker = start_broker(BOTH);
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        text_format(settings, sizeof(settings),
                    "broker.address=%s://127.0.0.1:%u pipeline.key_file=%s", mistakes[i].scheme,
                    port_of(broker, mistakes[i].port), mistakes[i].key);
        for (size_t j = 0; j < COUNT_OF(callers); j++) {
            const char *errors = errors_of(run(2, "%s %s", callers[j], settings));
            check_contains(errors, mistakes[i].news);
            assert_null(strstr(errors, "trying again"));
        }
        check_contains(output_of(run(1, "weir doctor --json --role receiver %s", settings)),
                       i == 0 ? "it listens with TLS" : mistakes[i].news);
    }
    await_message(broker, "it does not speak TLS");
    await_message(broker, "the two sides have different keys");
}

/* The listener keeps 256 callers that have not greeted, and the oldest gives way. */
static void strangers_that_stall_keep_nobody_out(void **state)
{
    static const uint8_t part_of_a_hello[] = { 22, 3, 1, 2, 0, 1, 0, 1 };
    int strangers[300];
    char byte = 0;
    struct process *broker = start_broker("");
    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        strangers[i] = connect_to(broker);
        if (i % 2 == 1)
            send(strangers[i], part_of_a_hello, sizeof(part_of_a_hello), MSG_NOSIGNAL);
    }
    run(0, "weir stream list %s", address_of(broker));
    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        if (i < COUNT_OF(strangers) - 256)
            assert_true(read(strangers[i], &byte, 1) <= 0);
        close(strangers[i]);
    }
    end_process(broker, SIGTERM);
    assert_int_equal(broker->exit_status, 0);
}

static struct process *start_client(const struct process *broker, const char *command,
                                    const char *scheme, size_t stream)
{
    return spawn("%s broker.address=%s://127.0.0.1:%u pipeline.stream=s%zu" SMALL, command, scheme,
                 port_of(broker, scheme), stream);
}

static void passthrough_is_encrypted_unless_the_sender_asks_otherwise(void **state)
{
    static const struct {
        const char *sender;
        const char *senders_scheme;
        const char *receivers_scheme;
        const char *news;
    } cases[] = {
        { "srcd input", "tls", "tcp", "pull from tls://" },
        { "srcd input sender.address=127.0.0.1:0", "tls", "tcp", "pull from tls://" },
        { "srcd input sender.address=tcp://127.0.0.1:0", "tls", "tcp", "pull from tcp://" },
        { "srcd input sender.address=tls://127.0.0.1:0", "tcp", "tls", "pull from tls://" },
        { "srcd input sender.address=shm://localhost:0", "tcp", "tls", "pull from shm://" },
    };
    make_input("input", 300001);
    struct process *broker = start_broker(BOTH PASSTHROUGH "broker.passthrough_persist=false");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct process *receiver = start_client(broker, "sinkd -", cases[i].receivers_scheme, i);
        struct process *sender = start_client(broker, cases[i].sender, cases[i].senders_scheme, i);
        check_contains(errors_of(finished(sender, 0)), cases[i].news);
        assert_same_files(finished(receiver, 0)->out, "input");
    }
}

static void a_receiver_on_tls_does_not_pull_from_a_plain_sender(void **state)
{
    make_input("input", 300001);
    struct process *broker = start_broker(BOTH PASSTHROUGH "broker.passthrough_persist=false");
    start_client(broker, "srcd input", "tcp", 0);
    struct process *receiver = finished(start_client(broker, "sinkd -", "tls", 0), 2);
    check_contains(errors_of(receiver), "give the sender a sender.address with tls://");
    assert_string_equal(output_of(receiver), "");
}

static void each_key_of_the_brokers_opens_tls_and_allows_what_it_does_elsewhere(void **state)
{
    make_input("input", 300001);
    run(0, "weir keygen next.key");
    run(0, "weir keygen read.key");
    struct process *broker = start_broker(PASSTHROUGH "broker.read_key_files=read.key "
                                                      "broker.extra_key_files=next.key");
    const char *address = address_of(broker);
    check_contains(errors_of(run(2, "srcd %s input pipeline.key_file=read.key" SMALL, address)),
                   "this key can only read");
    struct process *receiver =
        spawn("sinkd %s output pipeline.key_file=read.key receiver.name=reader-a" SMALL, address);
    check_contains(errors_of(run(0, "srcd %s input pipeline.key_file=next.key" SMALL, address)),
                   "pull from tls://");
    expect_exit(receiver, 0);
    assert_same_files("output", "input");
}

static void a_stream_comes_in_plain_and_leaves_encrypted_over_two_rails(void **state)
{
    make_input("input", 3000001);
    struct process *broker =
        start_broker("broker.address=tls://127.0.0.1:0,tls://127.0.0.2:0,shm://localhost:0");
    const char *shm = strstr(broker->counters.file->facts[FACT_address], "shm://");
    struct process *receiver =
        spawn("sinkd %s output broker_to_receiver.channels=4", address_of(broker));
    await_counter(receiver, COUNTER_links, 1);
    run(0, "srcd input broker.address=%s", shm);
    assert_null(strstr(errors_of(finished(receiver, 0)), "is down"));
    assert_same_files("output", "input");
}

static void a_run_makes_a_key_even_where_the_network_is_trusted(void **state)
{
    run(0, "weir run pipeline.network_protocol=tls pipeline.trust_network=true "
           "pipeline.total_data_bytes=1MiB" SMALL);
}

/* exit() runs that cleanup, and then the program's other handlers, while handles still work. */
static void a_handle_that_outlives_openssl_fails_and_does_not_crash(void **state)
{
    int status = 0;
    serve("");
    pid_t pid = fork();
    if (pid == 0) {
        struct weir_message message = { .data = "x", .bytes = 1 };
        weir_handle *sender = NULL;
        signal(SIGSEGV, SIG_DFL);
        if (try_open(&sender, (struct weir_options){ .role = WEIR_SENDER }, "", PATIENCE) < 0)
            _exit(1);
        OPENSSL_cleanup();
        bool is_told =
            (weir_send(sender, &message, 0, PATIENCE) < 0 || weir_end(sender, PATIENCE) < 0) &&
            strstr(weir_last_error()->text, "OpenSSL has shut down") != NULL;
        weir_close(sender, 0);
        _exit(is_told ? 0 : 2);
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        tls_test(a_relay_sees_the_payload_and_the_names_on_tcp_and_not_on_tls),
        tls_test(a_long_transfer_has_full_records_and_updates_its_key),
        tls_test(the_handshake_is_that_of_the_format_and_no_weaker_one_is_taken),
        tls_test(without_a_key_it_is_refused_with_the_remedy),
        tls_test(a_wrong_scheme_or_key_is_told_and_not_tried_again),
        tls_test(strangers_that_stall_keep_nobody_out),
        tls_test(passthrough_is_encrypted_unless_the_sender_asks_otherwise),
        tls_test(a_receiver_on_tls_does_not_pull_from_a_plain_sender),
        tls_test(each_key_of_the_brokers_opens_tls_and_allows_what_it_does_elsewhere),
        tls_test(a_stream_comes_in_plain_and_leaves_encrypted_over_two_rails),
        tls_test(a_handle_that_outlives_openssl_fails_and_does_not_crash),
        tls_test(a_run_makes_a_key_even_where_the_network_is_trusted),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
