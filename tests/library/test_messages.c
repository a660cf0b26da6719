/* Programs send and receive messages of every kind through libweir, on the transport that is named.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "library/program.h"

struct sample {
    size_t bytes;
    const char *meta;
    bool is_loan;
    bool is_registered;
    bool is_array;
    bool has_parts;
};

/* The sixth and the last are each larger than any batch before them. */
static const struct sample samples[] = {
    { .bytes = 1 },
    { .bytes = 70001 },
    { .bytes = 5000, .is_loan = true },
    { .bytes = 90001, .is_registered = true },
    { .bytes = 0 },
    { .bytes = MIB, .is_loan = true, .meta = "{\"frame\": 5}" },
    { .bytes = 600, .is_array = true, .meta = "{}" },
    { .bytes = 13, .has_parts = true },
    { .bytes = 0, .is_loan = true, .meta = "only this" },
    { .bytes = 333, .is_registered = true, .meta = "x" },
    { .bytes = 7 },
    { .bytes = 2 * MIB + 1, .is_registered = true },
};
static const uint64_t shape[] = { 20, 15 };
static const uint32_t parts[] = { 5, 0, 8, 0 };
static uint8_t own_memory[COUNT_OF(samples)][2 * MIB + 64];

static void send_sample(weir_handle *sender, uint64_t number)
{
    static uint8_t other_memory[MIB];
    const struct sample *sample = &samples[number];
    struct weir_message message = { .data =
                                        sample->is_registered ? own_memory[number] : other_memory,
                                    .bytes = sample->bytes };
    if (sample->is_loan)
        check_call(weir_loan(sender, &message, sample->bytes, PATIENCE));
    fill_numbered(message.data, sample->bytes, number);
    message.meta = sample->meta;
    message.meta_bytes = sample->meta != NULL ? strlen(sample->meta) : 0;
    message.dtype = sample->is_array ? "<u2" : NULL;
    message.shape = shape;
    message.dimension_count = sample->is_array ? COUNT_OF(shape) : 0;
    message.part_bytes = parts;
    message.part_count = sample->has_parts ? COUNT_OF(parts) : 0;
    check_call(weir_send(sender, &message, 0, PATIENCE));
    memset(other_memory, 0xff, sample->bytes < MIB ? sample->bytes : 0);
}

static void receive_sample(weir_handle *receiver, uint64_t number)
{
    const struct sample *sample = &samples[number];
    struct weir_message message;
    check_call(weir_receive(receiver, &message, PATIENCE));
    assert_numbered(&message, sample->bytes, number);
    assert_int_equal(message.meta_bytes, sample->meta != NULL ? strlen(sample->meta) : 0);
    assert_memory_equal(message.meta, sample->meta, message.meta_bytes);
    assert_int_equal(message.dimension_count, sample->is_array ? COUNT_OF(shape) : 0);
    assert_memory_equal(message.shape, shape, message.dimension_count * sizeof(*shape));
    assert_int_equal(message.part_count, sample->has_parts ? COUNT_OF(parts) : 0);
    assert_memory_equal(message.part_bytes, parts, message.part_count * sizeof(*parts));
    if (sample->is_array) {
        assert_string_equal(message.dtype, "<u2");
        assert_int_equal((uintptr_t)message.data % 64, 0);
    }
    check_call(weir_release(receiver, &message));
    check_call(weir_acknowledge(receiver, &message));
}

static void carry_samples(const char *broker_settings, const char *settings)
{
    struct process *broker = serve(broker_settings);
    weir_handle *receiver = open_receiver("reader", settings);
    weir_handle *sender = open_sender(settings, 0);
    check_call(weir_register(sender, own_memory, samples[3].bytes + 3 * sizeof(*own_memory)));
    check_call(weir_register(sender, own_memory[9], 1000));
    check_call(weir_register(sender, own_memory[11], sizeof(*own_memory)));
    for (uint64_t number = 0; number < COUNT_OF(samples); number++) {
        send_sample(sender, number);
        receive_sample(receiver, number);
    }
    check_call(weir_unregister(sender, own_memory, PATIENCE));
    check_result(weir_unregister(sender, own_memory, PATIENCE), WEIR_MISUSE);
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
    assert_int_equal(counter_of(broker, COUNTER_links_lost), 0);
    end_process(broker, SIGTERM);
    assert_int_equal(shell("rm -rf log"), 0);
}

static void every_kind_of_message_arrives_as_it_was_sent(void **state)
{
    carry_samples("", SMALL_SHAPE);
}

static void every_strategy_and_mode_carries_them(void **state)
{
    carry_samples("broker.forward_strategy=reload_from_file", SMALL_SHAPE);
    carry_samples("broker.forward_strategy=forward_immediate broker.ack_timing=ack_on_receive",
                  SMALL_SHAPE "sender_to_broker.transfer_mode=rpc_inline");
    carry_samples("broker.forward_strategy=passthrough",
                  SMALL_SHAPE "sender_to_broker.transfer_mode=rdma_direct");
    carry_samples(NO_LOG, SMALL_SHAPE "sender_to_broker.channels=2");
}

static void small_messages_are_gathered_and_a_file_gets_their_bytes(void **state)
{
    struct process *broker = serve("");
    weir_handle *sender = open_sender("", 0);
    send_numbered(sender, 0, 200000, 20);
    finish_sender(sender);
    assert_in_range(counter_of(broker, COUNTER_batches_received), 1, 50000);
    weir_handle *receiver = open_receiver(NULL, "");
    receive_numbered(receiver, 0, 200000, 20);
    finish_receiver(receiver, WEIR_END);
    run(0, "sinkd %s copy", address_of(broker));
    assert_int_equal(shell("test $(stat -c %%s copy) = 4000000"), 0);
}

static void registered_memory_is_what_is_read(void **state)
{
    struct process *broker = serve("");
    weir_handle *sender = open_sender("", 0);
    struct weir_message message = { .data = own_memory, .bytes = 1000 };
    check_call(weir_register(sender, own_memory, 1000));
    check_result(weir_register(sender, own_memory[0] + 999, 10), WEIR_MISUSE);
    kill(broker->pid, SIGSTOP);
    check_call(weir_send(sender, &message, 0, PATIENCE));
    /* Only shm has made a copy, and so needs the memory no more. */
    check_result(weir_unregister(sender, own_memory, 300),
                 strcmp(test_scheme, "shm") == 0 ? WEIR_OK : WEIR_TIMEOUT);
    kill(broker->pid, SIGCONT);
    check_call(weir_wait(sender, WEIR_RECEIVED, message.position, PATIENCE));
    finish_sender(sender);
}

static void a_receiver_lands_messages_in_its_own_memory(void **state)
{
    uint8_t *memory = aligned_alloc(4096, 2 * MIB);
    struct weir_options given = { .role = WEIR_RECEIVER,
                                  .memory = memory,
                                  .memory_bytes = 2 * MIB };
    struct weir_message message;
    weir_handle *receiver = NULL;
    serve("");
    weir_handle *sender = open_sender(SMALL_SHAPE, 0);
    send_numbered(sender, 0, 20, 300000);
    finish_sender(sender);
    check_call(try_open(&receiver, given, SMALL_SHAPE, PATIENCE));
    for (uint64_t number = 0; number < 20; number++) {
        check_call(weir_receive(receiver, &message, PATIENCE));
        assert_numbered(&message, 300000, number);
        assert_in_range((uintptr_t)message.data, (uintptr_t)memory, (uintptr_t)memory + 2 * MIB);
        check_call(weir_release(receiver, &message));
    }
    finish_receiver(receiver, WEIR_END);

    given.memory_bytes = 4096;
    check_call(try_open(&receiver, given, SMALL_SHAPE, PATIENCE));
    check_result(weir_receive(receiver, &message, PATIENCE), WEIR_REFUSED);
    check_contains(weir_last_error()->text, "the program's memory has only 4 KiB");
    check_result(weir_close(receiver, PATIENCE), WEIR_REFUSED);
    free(memory);
}

static void a_message_that_cannot_fit_loses_nothing(void **state)
{
    struct weir_message message;
    serve("broker.memory_limit=64MiB");
    weir_handle *sender = open_sender(SMALL_SHAPE, 0);
    send_numbered(sender, 0, 5, 1000);
    check_result(weir_loan(sender, &message, 40 * MIB, PATIENCE), WEIR_TOO_LARGE);
    check_contains(weir_last_error()->text, "broker.memory_limit");
    assert_int_equal(weir_last_error()->fate, WEIR_NOT_STORED);
    check_result(weir_loan(sender, &message, GIB + 1, PATIENCE), WEIR_TOO_LARGE);
    send_numbered(sender, 5, 10, 1000);
    finish_sender(sender);
    weir_handle *receiver = open_receiver(NULL, SMALL_SHAPE);
    receive_numbered(receiver, 0, 10, 1000);
    finish_receiver(receiver, WEIR_END);

    sender = open_sender("pipeline.stream=fixed sender_to_broker.message_size=1000", 0);
    check_result(weir_loan(sender, &message, 1001, PATIENCE), WEIR_TOO_LARGE);
    check_contains(weir_last_error()->text, "sender_to_broker.message_size is");
    send_numbered(sender, 0, 1, 1000);
    finish_sender(sender);
}

static void a_program_that_holds_every_buffer_is_told_so(void **state)
{
    static const char settings[] = SMALL_SHAPE "sender_to_broker.max_concurrent_batches=4";
    struct weir_message held[5];
    serve("");
    weir_handle *sender = open_sender(settings, 0);
    for (uint64_t i = 0; i < 4; i++) {
        check_call(weir_loan(sender, &held[i], MIB, PATIENCE));
        fill_numbered(held[i].data, MIB, 3 - i);
    }
    check_result(weir_loan(sender, &held[4], 1, PATIENCE), WEIR_NO_BUFFER);
    check_call(weir_send(sender, &held[3], WEIR_KEEP, PATIENCE));
    for (uint64_t i = 3; i-- > 0;)
        check_call(weir_send(sender, &held[i], WEIR_KEEP, PATIENCE));
    send_numbered(sender, 4, 8, MIB);
    check_result(weir_loan(sender, &held[4], 1, PATIENCE), WEIR_NO_BUFFER);
    for (uint64_t i = 0; i < 3; i++)
        check_call(weir_release(sender, &held[i]));
    check_result(weir_send(sender, &held[0], 0, PATIENCE), WEIR_MISUSE);
    send_numbered(sender, 8, 12, MIB);
    check_call(weir_end(sender, PATIENCE));
    check_call(weir_stop(sender, PATIENCE));
    assert_numbered(&held[3], MIB, 0);
    check_call(weir_close(sender, 0));

    weir_handle *receiver = open_receiver(NULL, settings);
    for (uint64_t i = 0; i < 4; i++) {
        check_call(weir_receive(receiver, &held[i], PATIENCE));
        assert_int_equal(held[i].flags, i == 3 ? WEIR_BUFFERS_LOW : 0);
    }
    check_result(weir_receive(receiver, &held[4], PATIENCE), WEIR_NO_BUFFER);
    check_call(weir_release(receiver, &held[2]));
    check_result(weir_release(receiver, &held[2]), WEIR_MISUSE);
    receive_numbered(receiver, 4, 12, MIB);
    check_call(weir_stop(receiver, PATIENCE));
    assert_numbered(&held[0], MIB, 0);
    assert_numbered(&held[3], MIB, 3);
    check_call(weir_close(receiver, 0));
}

static void *send_from_thread(void *sender)
{
    static _Atomic uint8_t thread_count;
    uint8_t data[40000];
    memset(data, ++thread_count, sizeof(data));
    for (unsigned i = 0; i < 2000; i++) {
        struct weir_message message = { .data = data, .bytes = i % 50 == 0 ? sizeof(data) : 100 };
        if (weir_send(sender, &message, 0, PATIENCE) < 0)
            return sender;
    }
    return NULL;
}

static void threads_may_share_a_sender(void **state)
{
    pthread_t threads[3];
    unsigned counts[4] = { 0 };
    struct weir_message message;
    serve("");
    weir_handle *sender = open_sender(SMALL_SHAPE, 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, send_from_thread, sender);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *failed = NULL;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    finish_sender(sender);
    weir_handle *receiver = open_receiver(NULL, "");
    while (weir_receive(receiver, &message, PATIENCE) == WEIR_OK) {
        const uint8_t *data = message.data;
        assert_in_range(data[0], 1, 3);
        assert_int_equal(message.bytes, counts[data[0]]++ % 50 == 0 ? 40000 : 100);
        assert_memory_equal(data, data + 1, message.bytes - 1);
        check_call(weir_release(receiver, &message));
    }
    assert_true(counts[1] == 2000 && counts[2] == 2000 && counts[3] == 2000);
    finish_receiver(receiver, WEIR_END);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(every_kind_of_message_arrives_as_it_was_sent),
        process_test(every_strategy_and_mode_carries_them),
        process_test(small_messages_are_gathered_and_a_file_gets_their_bytes),
        process_test(registered_memory_is_what_is_read),
        process_test(a_receiver_lands_messages_in_its_own_memory),
        process_test(a_message_that_cannot_fit_loses_nothing),
        process_test(a_program_that_holds_every_buffer_is_told_so),
        process_test(threads_may_share_a_sender),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
