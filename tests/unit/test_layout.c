/* Which daemon a run puts on which host. */
#include "support/scratch.h"
#include "weir/hosts/parse.h"
#include "weir/run/layout.h"

/* A word for each host, with a letter for each of its daemons; or else the error. */
static const char *lay_out_replicas(const char *text, struct layout_options wanted, size_t replicas)
{
    static struct error result;
    struct hosts hosts = { 0 };
    struct layout layout = { 0 };
    file_write_text("hosts", text);
    if (hosts_from_file(&hosts, "hosts", &result) == 0 &&
        layout_make(&layout, &wanted, replicas, &hosts, &result) == 0) {
        result.text[0] = '\0';
        for (size_t host = 0; host < hosts.count; host++) {
            for (size_t i = layout.count; i-- > 0;)
                if (layout.instances[i].host == host)
                    text_append(result.text, sizeof(result.text), "%c",
                                role_defs[layout.instances[i].role].name[0]);
            text_append(result.text, sizeof(result.text), host + 1 < hosts.count ? " " : "");
        }
    }
    layout_destroy(&layout);
    hosts_shut_down(&hosts);
    return result.text;
}

static const char *lay_out(const char *text, struct layout_options wanted)
{
    return lay_out_replicas(text, wanted, 0);
}

#define WANTED(...) ((struct layout_options){ .counts = { __VA_ARGS__ } })

static void roles_are_dealt_over_the_hosts(void **state)
{
    assert_string_equal(lay_out("a", WANTED(0)), "srb");
    assert_string_equal(lay_out("a\nb", WANTED(0)), "sr b");
    assert_string_equal(lay_out("a\nb\nc", WANTED(0)), "s b r");
    assert_string_equal(lay_out("a\nb\nc\nd\ne", WANTED(0)), "s s s b rrr");
    assert_string_equal(lay_out("a\nb\nc\nd\ne", WANTED(0, 2)), "s s b b rr");
    assert_string_equal(lay_out("a\nb\nc\nd\ne", WANTED(1, 1, 3)), "s b r r r");
    assert_string_equal(lay_out("a\nb\nc\nd", WANTED(4, 1, 1)), "ss ss b rrrr");
    assert_string_equal(lay_out("a\nb\nc\nd", WANTED(1)), "s b r ");
}

static void replicas_keep_apart_and_leave_the_load_alone(void **state)
{
    assert_string_equal(lay_out_replicas("a", WANTED(0), 3), "srbbb");
    assert_string_equal(lay_out_replicas("a\nb\nc", WANTED(0), 1), "s b r");
    assert_string_equal(lay_out_replicas("a\nb\nc", WANTED(0), 3), "sb b rb");
    assert_string_equal(lay_out_replicas("a\nb\nc\nd\ne", WANTED(0), 1), "s b r  ");
    assert_string_equal(lay_out_replicas("a\nb\nc\nd\ne", WANTED(0), 3), "s b b b r");
    assert_string_equal(lay_out_replicas("a\nb\nc\nd\ne", WANTED(0, 3), 2), "s b b b r");
    check_contains(lay_out_replicas("a", WANTED(0, 2), 3), "the run has 2 brokers");
    check_contains(lay_out_replicas("a sender broker receiver", WANTED(0), 2), "the hosts file");
}

static void a_hosts_file_may_name_the_roles(void **state)
{
    assert_string_equal(
        lay_out("\xef\xbb\xbf# mine\r\na  Sender=2, broker\r\n\r\nb\tsinkd # far\r\na senders=1",
                WANTED(0)),
        "sssb rrr");
    assert_string_equal(lay_out("n[1-2] slots=8 sender\nb,c:4 broker\nd receiver", WANTED(0)),
                        "s s b b rr");
}

static void what_cannot_be_laid_out_is_refused(void **state)
{
    check_contains(lay_out("a sender\nb broker", WANTED(0)), "has no receiver");
    check_contains(lay_out("a sender broker receiver", WANTED(2)), "leave the flag out");
    check_contains(lay_out("# none", WANTED(0)), "names no host");
    check_contains(lay_out("a", WANTED(1, 2)), "add senders");
    check_contains(lay_out("a", WANTED(2, 1, 3)), "evenly");
    check_contains(lay_out("a", (struct layout_options){ .sender_ids = "x,x" }),
                   "two senders would be sender-x");
    check_contains(lay_out("a", (struct layout_options){ .counts = { 3 }, .sender_ids = "x,y" }),
                   "give one each");
    check_contains(lay_out("a", (struct layout_options){ .path_template = "../{id}" }),
                   "is not a name");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roles_are_dealt_over_the_hosts),
        cmocka_unit_test(replicas_keep_apart_and_leave_the_load_alone),
        cmocka_unit_test(a_hosts_file_may_name_the_roles),
        cmocka_unit_test(what_cannot_be_laid_out_is_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
