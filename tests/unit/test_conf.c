/* Configuration files as people write and save them. */
#include "conf/options.h"
#include "conf/source.h"
#include "support/scratch.h"

static struct conf conf;
static struct error err;

static int load(const char *text)
{
    conf_destroy(&conf);
    conf_init(&conf);
    file_write_text("test.conf", text);
    return conf_load_file(&conf, "test.conf", &err) < 0 ? err.code : conf_finish(&conf, &err);
}

/* Later releases of libconfig than this host's would misread the other forms. */
static void libconfig_is_given_only_plain_decimals(void **state)
{
    char *text = NULL;
    check_ok(source_rewrite("", "a=[0x80000000,0XffffFFFFL,010,-007LL,00,0xfffffffffffffff,0x]",
                            &text, &err),
             &err);
    assert_string_equal(text,
                        "a=[2147483648L,4294967295L,10L,-7L,0L,1152921504606846975L,\"0x\"]\n");
    free(text);
    check_ok(load("pipeline = { total_data_bytes = 0x80000000; };"), &err);
    assert_int_equal(conf.pipeline.total_data_bytes, 2 * GIB);
}

static void a_large_number_is_never_wrapped(void **state)
{
    static const char *const forms[] = { "107374182400", "107374182400L", "0x1900000000",
                                         "\"100GiB\"",   "100GiB",        "\"100 GiB\"",
                                         "0107374182400" };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        char text[128];
        check_ok(load(text_format(text, sizeof(text), "pipeline = { total_data_bytes = %s; };",
                                  forms[i])),
                 &err);
        assert_int_equal(conf.pipeline.total_data_bytes, 100 * GIB);
    }
}

static void files_as_people_save_them_read_alike(void **state)
{
    static const char *const forms[] = {
        "\xef\xbb\xbf"
        "broker = { concurrent_writes = 3; ack_timing = \"ack_on_receive\"; };",
        "# a \"quote\r\nbroker = {\r\n\tconcurrent_writes = 3;\r\n\tack_timing = "
        "\"ACK_ON_RECEIVE\";\r\n};\r\n# end",
        "broker: { concurrent_writes: \"3\", /* 4294967296 */ ack_timing: \"ack_on_receive\" } // "
        "/*",
        "broker = { address = [\"a:1\", \"b:2\", ]; concurrent_writes = 3; ack_timing = "
        "\"ack_on_receive\"; };",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        check_ok(load(forms[i]), &err);
        assert_int_equal(conf.broker.concurrent_writes, 3);
        assert_int_equal(conf.broker.ack_timing, ACK_ON_RECEIVE);
    }
    assert_string_equal(conf.broker.address, "a:1,b:2");
}

static void a_size_needs_no_quotes(void **state)
{
    static const char *const forms[] = { "\"4 MiB\";", "4MiB;", "4 MiB;", "4\tmib # a comment\r\n",
                                         "4194304 messages_per_batch = 1" };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        char text[128];
        check_ok(load(text_format(text, sizeof(text), "sender_to_broker = { message_size = %s }",
                                  forms[i])),
                 &err);
        assert_int_equal(conf.sender_to_broker.message_size, 4 * MIB);
    }
    assert_true(load("sender_to_broker = { message_size = 4 4; }") < 0);
    check_contains(err.text, "at: sender_to_broker = { message_size = 4 4; }");
}

static void starts_limits_and_retention_read_from_a_file(void **state)
{
    check_ok(load("receiver = { from = 5000000000; rotate = [\"4 GiB\", \"10min\"]; };\n"
                  "broker = { retention = { bytes = \"2TB\"; age = \"7d\"; "
                  "wait_for_receivers = true; }; };"),
             &err);
    assert_int_equal(conf_from(&conf.receiver).point, FROM_POSITION);
    assert_int_equal(conf_from(&conf.receiver).position, 5000000000);
    assert_int_equal(conf_rotation(&conf.receiver).bytes, 4 * GIB);
    assert_int_equal(conf_rotation(&conf.receiver).age_ns, 600 * SECOND);
    assert_int_equal(conf.broker.retention.wait_for_receivers, WAIT_ALWAYS);
    assert_int_equal(conf.broker.retention.bytes, 2000000000000);
    assert_int_equal(conf.broker.retention.age_ns, SECOND * 7 * 86400);
    check_ok(load("receiver = { from = \"END\"; rotate = 4096; };"), &err);
    assert_int_equal(conf_from(&conf.receiver).point, FROM_END);
    assert_int_equal(conf_rotation(&conf.receiver).age_ns, FOREVER);
    assert_true(load("receiver = { from = -1; };") < 0);
    assert_true(load("receiver = { rotate = [\"1GiB\", \"2GiB\"]; };") < 0);
}

static void a_mistake_names_the_file_line_key_and_remedy(void **state)
{
    static const char *const cases[][2] = {
        { "broker = {\n concurent_writes = 2;\n};",
          "test.conf:2: unknown key broker.concurent_writes; did you mean "
          "broker.concurrent_writes?" },
        { "\ntotal_data_bytes = 1;",
          "test.conf:2: unknown key total_data_bytes; did you mean pipeline.total_data_bytes?" },
        { "brokr = { cores = \"0\"; };", "did you mean broker.cores?" },
        { "broker = { concurrent_writes = 2.7; };",
          "test.conf:1: broker.concurrent_writes: \"2.7\" does not come to a whole number" },
        { "broker = { concurrent_writes = .5; };",
          "a fraction is the wrong type here; write a whole number" },
        { "broker = { concurrent_writes = true; };", "true is the wrong type" },
        { "broker = { log_dir = 5; };", "a number is the wrong type here; write text in quotes" },
        { "broker = { log_dir = { a = 1; }; };", "a group is the wrong type" },
        { "broker = { concurrent_writes = 4294967297; };",
          "4294967297 is out of range; use 1 to 128" },
        { "broker = { concurrent_writes = -1; };", "is not a count" },
        { "pipeline = { total_data_bytes = 99999999999999999999999; };", "overflows" },
        { "pipeline = { total_data_bytes = 0x10000000000000001; };", "is not a size" },
        { "pipeline = { peer_timeout = 10; };", "such as \"250ms\"" },
        { "pipeline = { verify_checksums = 1; };", "use false or true" },
        { "receiver = { lag = \"slow\"; };", "use catch_up, block or skip" },
        { "receiver = {\n lag = block;\n};", "test.conf:2: syntax error at: lag = block;" },
        { "receiver = { lag = \"block\";", "close each { with }" },
        { "sender = {};\n/* unclosed\nbroker = {};", "test.conf:2: this comment is never closed" },
        { "sender = {};\n\"\nbroker = {};", "test.conf:2: a quote on this line is never closed" },
        { "sender = {};\nsender = {};", "give each group and key once" },
        { "@include \".\"", "give each file its own -c" },
        { "# one\rsender = {};", "bare CR" },
        { "a = ((((((((((1))))))))));", "nest too deeply" },
        { "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa = 1;",
          "too long for a key" },
        { "sender_to_broker = { message_size = \"1GiB\";\n messages_per_batch = 65; };",
          "test.conf:2: sender_to_broker.messages_per_batch: 65 messages of 1 GiB make a batch of "
          "65 GiB" },
        { "broker = { forward_strategy = \"passthrough\"; };\nsender_to_broker = { transfer_mode = "
          "\"rpc_inline\"; };",
          "test.conf:2: sender_to_broker.transfer_mode: rpc_inline leaves receivers nothing to "
          "pull, and "
          "broker.forward_strategy is passthrough (test.conf:1)" },
        { "cluster = { etcd = \"127.0.0.1:2379\"; };", "does not start with http://" },
        { "cluster = { etcd = \"http://127.0.0.1\"; };", "must have a host, a port and no more" },
        { "cluster = { etcd = \"http://127.0.0.1:1/v3\"; };", "a port and no more" },
        { "cluster = { etcd = \"http://me:secret@127.0.0.1:1\"; };", "logs in as none" },
        { "cluster = { prefix = \"/weir\"; };", "end with a slash" },
        { "cluster = { etcd_cert_file = \"a\"; };", "set cluster.etcd_key_file too" },
        { "cluster = { etcd = \"http://127.0.0.1:1\"; etcd_ca_file = \"a\"; };", "write https://" },
        { "cluster = { replicas = 2; }; broker = { ack_timing = \"ack_on_receive\"; };",
          "use ack_on_persist, or set cluster.replicas to 1" },
        { "cluster = { replicas = 2; }; broker = { forward_strategy = \"forward_immediate\"; };",
          "what a failover may take back" },
        { "cluster = { etcd = \"http://127.0.0.1:1\"; replicas = 1; };"
          "broker = { forward_strategy = \"passthrough\"; };",
          "passthrough does not work in a cluster" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(load(cases[i][0]) < 0);
        check_contains(err.text, cases[i][1]);
    }
    file_write("wide.conf",
               "\xff\xfe"
               "s\0",
               4);
    assert_true(conf_load_file(&conf, "wide.conf", &err) < 0);
    check_contains(err.text, "save it as UTF-8");
    assert_int_equal(conf_load_file(&conf, "/dev/zero", &err), -EFBIG);
    assert_int_equal(conf_load_file(&conf, ".", &err), -EISDIR);
}

static void a_later_setting_wins_and_hop_2_follows_hop_1(void **state)
{
    check_ok(load("sender_to_broker = { message_size = 5; max_concurrent_batches = 2; };"
                  "broker_to_receiver = { max_concurrent_batches = 9; };"),
             &err);
    check_ok(conf_assign(&conf, "sender_to_broker.message_size=4KiB", &err), &err);
    check_ok(conf_assign(&conf, "sender.input=\"a=b c\"", &err), &err);
    check_ok(conf_finish(&conf, &err), &err);
    assert_int_equal(conf.broker_to_receiver.message_size, 4096);
    assert_int_equal(conf.broker_to_receiver.max_concurrent_batches, 9);
    assert_string_equal(conf.sender.input, "a=b c");
    assert_true(conf_assign(&conf, "sender.input", &err) < 0);
}

static void the_default_file_changes_nothing(void **state)
{
    struct conf defaults;
    conf_init(&defaults);
    check_ok(load(""), &err);
    check_ok(conf_load_file(&conf, WEIR_CONF_DIR "/default.conf", &err), &err);
    assert_true(conf_is_set(&conf, "broker.ack_timing"));
    for (size_t i = 0; i < option_count; i++)
        assert_string_equal(conf.settings[i].text, defaults.settings[i].text);
    conf_destroy(&defaults);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(libconfig_is_given_only_plain_decimals),
        cmocka_unit_test(a_large_number_is_never_wrapped),
        cmocka_unit_test(files_as_people_save_them_read_alike),
        cmocka_unit_test(a_size_needs_no_quotes),
        cmocka_unit_test(starts_limits_and_retention_read_from_a_file),
        cmocka_unit_test(a_mistake_names_the_file_line_key_and_remedy),
        cmocka_unit_test(a_later_setting_wins_and_hop_2_follows_hop_1),
        cmocka_unit_test(the_default_file_changes_nothing),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
