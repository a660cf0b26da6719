/* A sender and a receiver run in this process, with no daemon around them, and give their outcomes.
 */
#include <signal.h>

#include "client/receiver/receiver.h"
#include "client/sender/sender.h"
#include "reactor/loop.h"
#include "support/process.h"

#define NO_BROKER "broker.address=shm://localhost:1"

static struct conf conf;
static struct error outcome;

static void on_done(void *owner, const struct error *given)
{
    outcome = *given;
    loop_stop(owner);
}

static struct client_host open_host(enum role role, const char *address, const char *settings)
{
    struct client_host host = { .conf = &conf,
                                .find_transport = transport_find,
                                .on_done = on_done };
    char text[512];
    char *rest = text_format(text, sizeof(text), "%s %s", address, settings);
    struct error err;
    conf_init(&conf);
    for (const char *word = NULL; (word = strsep(&rest, " ")) != NULL;)
        check_ok(conf_assign(&conf, word, &err), &err);
    check_ok(conf_finish(&conf, &err), &err);
    check_ok(loop_create(&host.core, &err), &err);
    check_ok(stats_create(&host.stats, NULL, role, &err), &err);
    host.owner = host.core;
    outcome.code = 1;
    return host;
}

/* Returns the outcome's kind. */
static int close_host(const struct client_host *host)
{
    loop_destroy(host->core);
    stats_destroy(host->stats);
    conf_destroy(&conf);
    return -outcome.code;
}

static int run_sender(const char *address, const char *settings, bool stops)
{
    struct sender_setup setup = { .host = open_host(ROLE_SENDER, address, settings) };
    struct sender *sender = NULL;
    struct error err;
    check_ok(sender_setup_read(&setup, &conf, true, &err), &err);
    check_ok(input_open(&setup.input, setup.host.core, &conf, &err), &err);
    check_ok(sender_start(&sender, &setup, &err), &err);
    if (stops)
        sender_stop(sender);
    loop_run(setup.host.core);
    setup.input->ops->destroy(setup.input);
    sender_destroy(sender);
    return close_host(&setup.host);
}

static int run_receiver(const char *address, const char *settings, bool stops)
{
    struct receiver_setup setup = { .host = open_host(ROLE_RECEIVER, address, settings) };
    struct receiver *receiver = NULL;
    struct error err;
    check_ok(receiver_setup_read(&setup, &conf, true, &err), &err);
    check_ok(output_open(&setup.output, setup.host.core, &conf, &err), &err);
    check_ok(receiver_start(&receiver, &setup, &err), &err);
    if (stops)
        receiver_stop(receiver);
    loop_run(setup.host.core);
    setup.output->ops->destroy(setup.output);
    receiver_destroy(receiver);
    return close_host(&setup.host);
}

static void a_client_with_no_broker_is_away_or_stopped(void **state)
{
    static int (*const runs[])(const char *, const char *, bool) = { run_sender, run_receiver };
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        assert_int_equal(runs[i](NO_BROKER, "pipeline.reconnect_timeout=30ms", false), ERROR_AWAY);
        check_contains(outcome.text, "cannot connect to shm://localhost:1");
        assert_int_equal(runs[i](NO_BROKER, "pipeline.reconnect_timeout=forever", true),
                         ERROR_STOPPED);
    }
}

static void each_end_of_a_stream_has_its_kind(void **state)
{
    const char *address = address_of(start_broker(""));
    make_input("input", 300001);
    make_input("other", 200000);
    assert_int_equal(run_sender(address, "sender.input=input", false), 0);
    assert_int_equal(run_receiver(address, "receiver.output=output", false), 0);
    assert_same_files("output", "input");

    assert_int_equal(run_sender(address, "sender.input=other", false), ERROR_REFUSED);
    check_contains(outcome.text, "is not the input that the broker holds");
    assert_int_equal(
        run_sender(address, "sender.input=input sender_to_broker.message_size=1KiB", false),
        ERROR_CONFLICT);

    run(0, "weir stream abort --reason spoilt %s", address);
    assert_int_equal(run_receiver(address, "receiver.output=again receiver.from=start", false),
                     ERROR_INCOMPLETE);
    check_contains(outcome.text, "spoilt");
    assert_same_files("again", "input");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(a_client_with_no_broker_is_away_or_stopped),
        process_test(each_end_of_a_stream_has_its_kind),
    };
    signal(SIGPIPE, SIG_IGN); /* which loop_run() asks of a main thread */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
