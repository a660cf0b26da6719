/*
 * A client's whole life runs on a thread of this process, against a real broker, once for each of
 * its allocations. That one is refused, and the client must succeed or say that memory ran out.
 */
#include <signal.h>

#include "client/operator.h"
#include "client/receiver/receiver.h"
#include "client/sender/sender.h"
#include "embedded/allocations.h"
#include "library/program.h"
#include "reactor/loop.h"
#include "reactor/thread.h"
#include "support/cluster.h"

#define INPUT_BYTES 300000

struct life {
    int (*work)(struct life *life, struct error *err);
    char settings[1024];
    struct conf conf;
    struct client_host host;
    struct error outcome;
};

static void on_done(void *owner, const struct error *outcome)
{
    struct life *life = owner;
    life->outcome = *outcome;
    loop_stop(life->host.core);
}

static int run_sender(struct life *life, struct error *err)
{
    struct sender_setup setup = { .host = life->host };
    struct sender *sender = NULL;
    if (sender_setup_read(&setup, &life->conf, true, err) < 0 ||
        input_open(&setup.input, life->host.core, &life->conf, err) < 0)
        return error_code(err);
    int status = sender_start(&sender, &setup, err);
    if (status == 0)
        loop_run(life->host.core);
    setup.input->ops->destroy(setup.input);
    if (status == 0)
        sender_destroy(sender);
    return status;
}

static int run_receiver(struct life *life, struct error *err)
{
    struct receiver_setup setup = { .host = life->host };
    struct receiver *receiver = NULL;
    if (receiver_setup_read(&setup, &life->conf, true, err) < 0 ||
        output_open(&setup.output, life->host.core, &life->conf, err) < 0)
        return error_code(err);
    int status = receiver_start(&receiver, &setup, err);
    if (status == 0)
        loop_run(life->host.core);
    setup.output->ops->destroy(setup.output);
    if (status == 0)
        receiver_destroy(receiver);
    return status;
}

/* An answer that it gives must be whole. */
static int run_operator(struct life *life, struct error *err)
{
    struct destination broker;
    struct operator_client client;
    if (destination_read(&broker, &life->conf, (struct destination_keys){ 0 }, true, err) < 0 ||
        operator_open(&client, &life->conf, &broker, err) < 0)
        return error_code(err);
    json_t *answer = operator_ask(&client, REQUEST_STAT, life->conf.pipeline.stream, "", err);
    int status = answer == NULL ? error_code(err) : 0;
    if (answer != NULL &&
        (json_object_size(answer) != 18 || json_find_count(answer, "end.offset") != INPUT_BYTES ||
         json_array_size(json_find(answer, "receivers")) != 1))
        status = error_set(err, -EBADMSG, "a part of the answer is missing");
    json_decref(answer);
    operator_close(&client);
    return status;
}

static int configure(struct life *life, struct error *err)
{
    char *rest = life->settings;
    if (conf_load_file(&life->conf, "weir.conf", err) < 0)
        return error_code(err);
    for (const char *word = NULL; (word = strtok_r(rest, " ", &rest)) != NULL;)
        if (conf_assign(&life->conf, word, err) < 0)
            return error_code(err);
    return conf_finish(&life->conf, err) < 0 ? error_code(err) : conf_load_key(&life->conf, err);
}

/* The last one makes the shape grow. */
static const size_t message_bytes[] = { 100, 5000, 1000, INPUT_BYTES };

static int send_messages(weir_handle *sender)
{
    static uint8_t own[1000];
    int result = weir_register(sender, own, sizeof(own));
    for (size_t i = 0; result == WEIR_OK && i < COUNT_OF(message_bytes); i++) {
        struct weir_message message = { .data = own, .bytes = message_bytes[i] };
        if (message.bytes != sizeof(own) &&
            (result = weir_loan(sender, &message, message.bytes, PATIENCE)) < 0)
            break;
        fill_numbered(message.data, message.bytes, i);
        message.meta = "{}";
        message.meta_bytes = 2;
        result = weir_send(sender, &message, 0, PATIENCE);
    }
    return result < 0 ? result : weir_end(sender, PATIENCE);
}

static int receive_messages(weir_handle *receiver)
{
    static uint8_t expected[INPUT_BYTES];
    struct weir_message message;
    size_t count = 0;
    int result = WEIR_OK;
    for (; (result = weir_receive(receiver, &message, PATIENCE)) == WEIR_OK; count++) {
        fill_numbered(expected, message.bytes, count);
        ASSERT(count < COUNT_OF(message_bytes) && message.bytes == message_bytes[count] &&
               memcmp(message.data, expected, message.bytes) == 0);
        weir_acknowledge(receiver, &message);
        weir_release(receiver, &message);
    }
    ASSERT(result != WEIR_END || count == COUNT_OF(message_bytes));
    return result == WEIR_END ? weir_stop(receiver, PATIENCE) : result;
}

static _Thread_local bool is_programs_thread;
static _Atomic unsigned late_libev_allocations;

/* libev would abort if one of these failed, so a handle's thread must make none. */
static void *allocate_for_libev(void *memory, long bytes)
{
    late_libev_allocations += bytes > 0 && !is_programs_thread;
    return bytes > 0 ? allocations_bypass(memory, (size_t)bytes) : (free(memory), NULL);
}

/* A life in libweir, which makes its own core. One with a name receives. */
static int run_program(struct life *life, struct error *err)
{
    const char *settings[16] = { NULL };
    bool receives = strstr(life->settings, "receiver.name") != NULL;
    const struct weir_options given = { sizeof(given), receives ? WEIR_RECEIVER : WEIR_SENDER,
                                        .settings = settings };
    char *rest = life->settings;
    weir_handle *handle = NULL;
    for (size_t i = 0; (settings[i] = strtok_r(rest, " ", &rest)) != NULL;)
        i++;
    is_programs_thread = true;
    int result = weir_open(&handle, &given, PATIENCE);
    if (result == WEIR_OK)
        result = receives ? receive_messages(handle) : send_messages(handle);
    if (result == WEIR_NO_MEMORY || result == WEIR_AWAY || result == WEIR_REFUSED)
        error_format(err, -ENOMEM, "%s", weir_last_error()->text);
    else if (result < 0)
        error_format(err, -EINVAL, "result %d: %s", result, weir_last_error()->text);
    weir_close(handle, 0);
    return result;
}

static void *live(void *argument)
{
    struct life *life = argument;
    struct client_host *host = &life->host;
    struct error err;
    if (life->work == run_program) {
        run_program(life, &life->outcome);
        return NULL;
    }
    *host = (struct client_host){
        .conf = &life->conf, .find_transport = transport_find, .on_done = on_done, .owner = life
    };
    conf_init(&life->conf);
    if (configure(life, &err) < 0 ||
        stats_create(&host->stats, NULL, life->work == run_sender ? ROLE_SENDER : ROLE_RECEIVER,
                     &err) < 0 ||
        loop_create(&host->core, &err) < 0 || life->work(life, &err) < 0)
        life->outcome = err;
    if (host->core != NULL)
        loop_destroy(host->core);
    if (host->stats != NULL)
        stats_destroy(host->stats);
    conf_destroy(&life->conf);
    return NULL;
}

static struct process *broker;
static const char *common; /* the settings of the broker and all its clients */
static uint64_t turn;      /* it makes the names of each life its own */
static bool is_lasting;
static bool has_refused;

/* Returns whether it succeeded. A life in which nothing was refused must. */
PRINTF_LIKE(3, 4)
static bool try_life(int (*work)(struct life *life, struct error *err), uint64_t number,
                     const char *format, ...)
{
    struct life life = { .work = work };
    struct thread thread;
    struct error err;
    char own[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(own, sizeof(own), format, arguments);
    va_end(arguments);
    text_format(life.settings, sizeof(life.settings), "%s %s %s pipeline.reconnect_timeout=%s",
                address_of(broker), common, own, is_lasting ? "1ms" : "60s");
    size_t descriptors = count_matches("/proc/self/fd/*");
    allocations_start(number, is_lasting);
    check_ok(thread_start(&thread, live, &life, &err), &err);
    pthread_join(thread.id, NULL);
    const struct allocations allocations = allocations_stop();
    has_refused = allocations.refused > 0;
    if (allocations.leaked > 0 || count_matches("/proc/self/fd/*") > descriptors)
        fail_with("without allocation %" PRIu64 ", memory or a descriptor leaks", number);
    bool blames_memory = strstr(life.outcome.text, " memory") != NULL &&
                         (work != run_program || life.outcome.code == -ENOMEM);
    if (life.outcome.code != 0 && !(has_refused && blames_memory))
        fail_with("without allocation %" PRIu64 ": %s", number, life.outcome.text);
    return life.outcome.code == 0;
}

/* Memory is short for a moment, and then for good. */
static void refuse_each(void (*story)(uint64_t number))
{
    for (unsigned lasts = 0; lasts < 2; lasts++) {
        uint64_t number = 0;
        is_lasting = lasts;
        for (has_refused = true; has_refused; turn++)
            story(number++);
        assert_true(number > 20);
    }
}

static void start(unsigned rails, const char *settings)
{
    static char all[256];
    char own[512] = "broker.address=";
    common = text_format(all, sizeof(all), "%s%s", settings,
                         test_is_on_verbs() ? " pipeline.trust_network=true" : "");
    file_write_text("weir.conf", "sender_to_broker = { message_size = \"16KiB\"; };\n"
                                 "broker_to_receiver = { message_size = \"16KiB\"; };\n");
    make_input("in", INPUT_BYTES);
    for (unsigned i = 0; i < rails; i++)
        text_append(own, sizeof(own), "%s%s://%s:0", i > 0 ? "," : "", test_scheme, test_host());
    text_append(own, sizeof(own), " %s", common);
    broker = start_broker(own);
}

#define TURN " pipeline.stream=s%" PRIu64

static void send_file(uint64_t number)
{
    if (!try_life(run_sender, number, "sender.input=in" TURN, turn))
        return;
    run(0, "sinkd %s %s out%" PRIu64 TURN, address_of(broker), common, turn, turn);
    assert_int_equal(shell("cmp in out%" PRIu64, turn), 0);
}

static void receive_file(uint64_t number)
{
    if (try_life(run_receiver, number, "receiver.output=out%" PRIu64 " receiver.name=r%" PRIu64,
                 turn, turn))
        assert_int_equal(shell("cmp in out%" PRIu64, turn), 0);
}

static void receive_into_fifo(uint64_t number)
{
    struct process *reader = spawn("/bin/cat fifo");
    if (try_life(run_receiver, number, "receiver.output=fifo receiver.name=r%" PRIu64, turn))
        assert_same_files("in", finished(reader, 0)->out);
    end_process(reader, SIGKILL);
}

static void send_and_receive_a_file(unsigned rails, const char *settings)
{
    start(rails, settings);
    run(0, "srcd -c weir.conf %s %s in", address_of(broker), common);
    refuse_each(send_file);
    refuse_each(receive_file);
}

static void a_file_is_sent_and_received(void **state)
{
    send_and_receive_a_file(1, "");
    assert_int_equal(shell("mkfifo fifo"), 0);
    refuse_each(receive_into_fifo);
}

static void a_file_goes_over_several_rails_with_a_key(void **state)
{
    send_and_receive_a_file(2, "pipeline.key_file=key sender_to_broker.channels=3 "
                               "broker_to_receiver.channels=3 "
                               "sender_to_broker.transfer_mode=rdma_direct");
}

static void send_folder(uint64_t number)
{
    if (!try_life(run_sender, number, "sender.input=tree" TURN, turn))
        return;
    run(0, "sinkd %s %s out%" PRIu64 "/" TURN, address_of(broker), common, turn, turn);
    assert_int_equal(shell("diff -r tree out%" PRIu64, turn), 0);
}

static void receive_folder(uint64_t number)
{
    if (try_life(run_receiver, number, "receiver.output=out%" PRIu64 "/ receiver.name=r%" PRIu64,
                 turn, turn))
        assert_int_equal(shell("diff -r tree out%" PRIu64, turn), 0);
}

static void a_folder_is_sent_and_received(void **state)
{
    start(1, "");
    assert_int_equal(shell("mkdir -p tree/deep && cp in tree/deep && ln -s deep/in tree/link"), 0);
    run(0, "srcd %s %s tree", address_of(broker), common);
    refuse_each(send_folder);
    refuse_each(receive_folder);
}

static void send_directly(uint64_t number)
{
    struct process *receiver =
        spawn("sinkd -c weir.conf %s %s out%" PRIu64 TURN, address_of(broker), common, turn, turn);
    if (try_life(run_sender, number, "sender.input=in" TURN, turn)) {
        expect_exit(receiver, 0);
        assert_int_equal(shell("cmp in out%" PRIu64, turn), 0);
    }
    end_process(receiver, SIGKILL);
}

static void receive_directly(uint64_t number)
{
    struct process *sender =
        spawn("srcd -c weir.conf %s %s in" TURN, address_of(broker), common, turn);
    if (try_life(run_receiver, number, "receiver.output=out%" PRIu64 TURN, turn, turn))
        assert_int_equal(shell("cmp in out%" PRIu64, turn), 0);
    end_process(sender, SIGKILL);
}

static void a_receiver_pulls_from_its_sender(void **state)
{
    start(1, "broker.forward_strategy=passthrough broker.passthrough_persist=false");
    refuse_each(send_directly);
    refuse_each(receive_directly);
}

static void ask(uint64_t number)
{
    try_life(run_operator, number, " ");
}

static void an_operator_asks_about_a_stream(void **state)
{
    start(1, "");
    run(0, "srcd %s %s in", address_of(broker), common);
    run(0, "sinkd %s %s out", address_of(broker), common);
    refuse_each(ask);
}

static void send_from_program(uint64_t number)
{
    char stream[64];
    if (!try_life(run_program, number, TURN, turn))
        return;
    weir_handle *receiver = NULL;
    const char *settings[] = { address_of(broker), "pipeline.trust_network=true", NULL };
    const struct weir_options given = { sizeof(given), WEIR_RECEIVER,
                                        text_format(stream, sizeof(stream), "s%" PRIu64, turn),
                                        .settings = settings };
    check_call(weir_open(&receiver, &given, PATIENCE));
    check_call(receive_messages(receiver));
    check_call(weir_close(receiver, 0));
}

static void receive_in_program(uint64_t number)
{
    try_life(run_program, number, "receiver.name=r%" PRIu64, turn);
}

static void a_program_sends_and_receives(void **state)
{
    start(1, "sender_to_broker.messages_per_batch=1 sender_to_broker.max_concurrent_batches=2");
    is_programs_thread = true;
    is_lasting = false;
    ev_set_allocator(allocate_for_libev);
    assert_true(try_life(run_program, UINT64_MAX, " "));
    refuse_each(send_from_program);
    refuse_each(receive_in_program);
    assert_int_equal(late_libev_allocations, 0);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cluster_test(a_file_is_sent_and_received),
        cluster_test(a_file_goes_over_several_rails_with_a_key),
        cluster_test(a_folder_is_sent_and_received),
        cluster_test(a_receiver_pulls_from_its_sender),
        cluster_test(an_operator_asks_about_a_stream),
        cluster_test(a_program_sends_and_receives),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
