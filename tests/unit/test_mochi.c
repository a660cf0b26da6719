/* The Mochi benchmark's YAML, as people write and save it. */
#include "conf/options.h"
#include "support/scratch.h"

static struct conf conf;
static struct error err;

static int load_file(const char *path)
{
    conf_destroy(&conf);
    conf_init(&conf);
    return conf_load_file(&conf, path, &err) < 0 ? err.code : conf_finish(&conf, &err);
}

static int load(const char *text)
{
    file_write_text("test.yaml", text);
    return load_file("test.yaml");
}

static void a_whole_file_is_translated(void **state)
{
    check_ok(load_file(WEIR_FIXTURE_DIR "/mochi.yaml"), &err);
    assert_int_equal(conf.pipeline.total_data_bytes, 8 * GIB);
    assert_string_equal(conf.pipeline.network_protocol, "verbs");
    assert_int_equal(conf.sender_to_broker.message_size, 128 * KIB);
    assert_int_equal(conf.sender_to_broker.messages_per_batch, 24);
    assert_string_equal(conf.broker.log_dir, "/scratch");
    assert_int_equal(conf.broker.concurrent_rdma_pulls, 3);
    assert_int_equal(conf.broker.concurrent_writes, 3);
    assert_int_equal(conf.broker.io_engine, ENGINE_IO_URING);
    assert_int_equal(conf.broker.forward_strategy, FORWARD_RELOAD_FROM_FILE);
    assert_int_equal(conf.broker_to_receiver.messages_per_batch, 12);
    assert_int_equal(conf.broker_to_receiver.transfer_mode, MODE_RPC_INLINE);
}

static void protocols_and_engines_get_our_names(void **state)
{
    static const char *const names[][2] = {
        { "verbs", "verbs" },     { "ofi+tcp", "tcp" }, { "na+sm", "shm" },
        { "ofi+cxi", "ofi+cxi" }, { "efa", "ofi+efa" }, { "'ofi+verbs;ofi_rxm'", "verbs" }
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char text[128];
        check_ok(load(text_format(text, sizeof(text), "pipeline: { network_protocol: %s }",
                                  names[i][0])),
                 &err);
        assert_string_equal(conf.pipeline.network_protocol, names[i][1]);
        assert_int_equal(conf.pipeline.total_data_bytes, 100 * GIB);
    }
    check_ok(load("broker: { abt_io: { use_uring: no, num_urings: 2 } }"), &err);
    assert_int_equal(conf.broker.io_engine, ENGINE_THREADS);
    check_ok(load("broker: { abt_io: { num_urings: 0 } }"), &err);
    assert_int_equal(conf.broker.io_engine, ENGINE_THREADS);
}

static void files_as_people_save_them_read_alike(void **state)
{
    static const char *const forms[] = {
        "\xef\xbb\xbf"
        "sender_to_broker:\r\n  message_size: 4096\r\n  messages_per_batch: 3\r\n",
        "---\n# a comment\nsender_to_broker:\n    message_size: \"4096\"  \n\n    "
        "messages_per_batch: 3\n...\n",
        "{\"sender_to_broker\": {\"message_size\": 4096, \"messages_per_batch\": 3}, \"broker\": "
        "null}",
        "broker_to_receiver: &hop { message_size: 4KiB, messages_per_batch: 9 }\n"
        "sender_to_broker: { messages_per_batch: 3, <<: *hop }",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        check_ok(load(forms[i]), &err);
        assert_int_equal(conf.sender_to_broker.message_size, 4096);
        assert_int_equal(conf.sender_to_broker.messages_per_batch, 3);
    }
}

static void a_mistake_is_given_its_line_and_cause(void **state)
{
    static const char *const cases[][3] = {
        { "broker:\n\tack_timing: ack_on_persist\n", "test.yaml:2", "indent with spaces" },
        { "broker:\n  ack_timing: soon\n", "test.yaml:2", "ack_on_receive" },
        { "broker:\n  ack_timng: ack_on_persist\n", "test.yaml:2",
          "did you mean broker.ack_timing" },
        { "broker:\nack_timing: ack_on_persist\n", "test.yaml:2", "indentation" },
        { "broker:\n  ack_timing:ack_on_persist\n", "test.yaml:1", "space after the colon" },
        { "broker: {}\n\nbroker: {}\n", "test.yaml:3", "also on line 1" },
        { "broker: {}\n---\npipeline: {}\n", "test.yaml:3", "second document" },
        { "broker: *none\n", "test.yaml:1", "undefined alias" },
        { "a: &a { b: *a }\n", "test.yaml:1", "nests more than" },
        { "sender_to_broker:\n  message_size: 4Mb\n", "test.yaml:2", "may mean bits" },
        { "sender_to_broker:\n  message_size: { from: 1 }\n", "test.yaml:2", "takes one value" },
        { "broker:\n  abt_io: { num_urings: { _range: [0, 2] } }\n", "test.yaml:2", "template" },
        { "pipeline: { thallium: { unheard_of: { _ordinal: [1] } } }", "test.yaml:1", "template" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(load(cases[i][0]) < 0);
        check_contains(err.text, cases[i][1]);
        check_contains(err.text, cases[i][2]);
    }
}

static void runaway_nesting_and_aliases_are_refused(void **state)
{
    static char text[500000];
    memset(text, '[', sizeof(text) - 1);
    assert_int_equal(load(text), -E2BIG);
    text_format(text, sizeof(text), "k0: &k0 { unheard_of: 1 }\n");
    for (unsigned level = 1; level < 7; level++) {
        text_append(text, sizeof(text), "k%u: &k%u {", level, level);
        for (unsigned i = 0; i < 40; i++)
            text_append(text, sizeof(text), " m%u: *k%u,", i, level - 1);
        text_append(text, sizeof(text), "}\n");
    }
    assert_int_equal(load(text), -E2BIG);
    check_contains(err.text, "check its aliases");
}

static void what_would_take_long_to_parse_is_refused(void **state)
{
    static char text[MIB];
    size_t length = 0;
    for (unsigned i = 0; i < 60000; i++)
        length += (size_t)sprintf(text + length, "%%TAG !%u! x\n", i);
    assert_int_equal(load(text), -E2BIG);
    check_contains(err.text, "test.yaml:17: it has more than 16 %TAG lines");
    assert_int_equal(load(text_format(text, sizeof(text), "%%TAG !e! %0300d\n---\na: !e!b c", 0)),
                     -E2BIG);
    check_contains(err.text, "test.yaml:3: this is too long");
    assert_int_equal(load(text_format(text, sizeof(text), "a: [&b %09000d, *b]", 0)), -E2BIG);
    check_contains(err.text, "this is too long");
    check_ok(load("%YAML 1.1\n%TAG !e! tag:example.org,2024:\n---\npipeline: { stream: !e!x y }"),
             &err);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, scratch_enter, scratch_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_whole_file_is_translated),
        TEST(protocols_and_engines_get_our_names),
        TEST(files_as_people_save_them_read_alike),
        TEST(a_mistake_is_given_its_line_and_cause),
        TEST(runaway_nesting_and_aliases_are_refused),
        TEST(what_would_take_long_to_parse_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
