/* The axes that a search template of the Mochi benchmark gives a sweep. */
#include "support/scratch.h"
#include "weir/sweep/space.h"
#include "weir/sweep/template.h"

/* "KEY=a,b KEY=c,d", or else the error. */
static const char *axes_of(const char *text, const char *later_setting)
{
    static struct error result;
    struct conf conf;
    json_t *searched = json_object();
    json_t *space = json_array();
    conf_init(&conf);
    file_write_text("search.yaml", text);
    if (template_load(&conf, searched, "search.yaml", &result) == 0 &&
        (later_setting == NULL || conf_assign(&conf, later_setting, &result) == 0) &&
        template_add_axes(space, searched, &conf, &result) == 0) {
        result.text[0] = '\0';
        JSON_EACH(axis, space) {
            text_append(result.text, sizeof(result.text), "%s%s", axis_index > 0 ? " " : "",
                        json_find_text(axis, "title"));
            JSON_EACH(choice, json_find(axis, "choices"))
                text_append(result.text, sizeof(result.text), "%c%s", choice_index > 0 ? ',' : '=',
                            json_find_text(choice, "label"));
        }
    }
    conf_destroy(&conf);
    json_decref(searched);
    json_decref(space);
    return result.text;
}

#define TEMPLATE                                                 \
    "pipeline:\n"                                                \
    "  network_protocol: { _categorical: [ofi+tcp, tcp, sm] }\n" \
    "  thallium: { rpc_thread_count: { _range: [1, 8] } }\n"     \
    "sender_to_broker:\n"                                        \
    "  message_size:\n"                                          \
    "    _ordinal:\n"                                            \
    "      - 4096\n"                                             \
    "      - 65536\n"                                            \
    "broker: { abt_io: { concurrent_writes: { _range: [2, 4] } } }\n"

static void each_kind_becomes_an_axis_of_weirs_own_key(void **state)
{
    assert_string_equal(
        axes_of(TEMPLATE, NULL),
        "pipeline.network_protocol=tcp,shm sender_to_broker.message_size=4096,65536 "
        "broker.concurrent_writes=2,3,4");
    assert_string_equal(axes_of(TEMPLATE, "pipeline.network_protocol=tcp"),
                        "sender_to_broker.message_size=4096,65536 broker.concurrent_writes=2,3,4");
}

static void a_long_range_is_thinned(void **state)
{
    assert_string_equal(
        axes_of("sender_to_broker: { message_size: { _range: [1000, 4100] } }", NULL),
        "sender_to_broker.message_size=1000,1024,1280,1536,1792,2048,2560,3072,"
        "3584,4096,4100");
    check_contains(axes_of("sender_to_broker: { message_size: { _range: [6400, 12800] } }", NULL),
                   "=6400,6500,6600,");
}

static void either_key_can_rule_io_uring_out(void **state)
{
    assert_string_equal(
        axes_of("broker: { abt_io: { num_urings: { _range: [0, 4] }, use_uring: true } }", NULL),
        "broker.io_engine=threads,io_uring");
    assert_string_equal(
        axes_of("broker: { abt_io: { num_urings: { _range: [0, 4] }, use_uring: no } }", NULL), "");
}

static void a_merged_search_can_be_overridden(void **state)
{
    assert_string_equal(
        axes_of("sender_to_broker: &hop { messages_per_batch: { _range: [1, 2] } }\n"
                "broker_to_receiver: { <<: *hop, messages_per_batch: 4 }\n",
                NULL),
        "sender_to_broker.messages_per_batch=1,2");
}

static void mistakes_are_named_with_their_line(void **state)
{
    static const char *const cases[][2] = {
        { "concurrent_writes: { _range: [4, 1] }", "the lower first" },
        { "concurrent_writes: { _range: [1, 2, 3] }", "two whole numbers" },
        { "concurrent_writes: { _range: 4 }", "write a list" },
        { "concurrent_writes: { _range: [0, 2] }", "concurrent_writes" },
        { "concurrent_writes: { _range: [1, 2], _ordinal: [1, 2] }", "has _range too" },
        { "concurent_writes: { _range: [1, 2] }", "did you mean" },
        { "cores: { _categorical: [\"0,1\", \"2\"] }", "no comma" },
        { "ack_timing: { _categorical: [ack_on_persist, never] }", "never" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[128];
        const char *error =
            axes_of(text_format(text, sizeof(text), "broker:\n  %s\n", cases[i][0]), NULL);
        check_contains(error, "search.yaml:2");
        check_contains(error, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_becomes_an_axis_of_weirs_own_key),
        cmocka_unit_test(a_long_range_is_thinned),
        cmocka_unit_test(either_key_can_rule_io_uring_out),
        cmocka_unit_test(a_merged_search_can_be_overridden),
        cmocka_unit_test(mistakes_are_named_with_their_line),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
