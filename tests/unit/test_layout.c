/* Which daemon a run puts on which host. */
#include "support/scratch.h"
#include "weir/crew/hosts.h"
#include "weir/run/layout.h"

/* A word for each host, with a letter for each of its daemons; or else the error. */
static const char *lay_out(const char *hosts, struct layout_wish wish)
{
    static struct error result;
    struct crew crew = { 0 };
    struct layout layout = { 0 };
    file_write_text("hosts", hosts);
    if (hosts_from_file(&crew, "hosts", &result) == 0 &&
        layout_make(&layout, &wish, &crew, &result) == 0) {
        result.text[0] = '\0';
        for (size_t host = 0; host < crew.count; host++) {
            for (size_t i = layout.count; i-- > 0;)
                if (layout.parts[i].host == host)
                    text_append(result.text, sizeof(result.text), "%c",
                                role_defs[layout.parts[i].role].name[0]);
            text_append(result.text, sizeof(result.text), host + 1 < crew.count ? " " : "");
        }
    }
    layout_destroy(&layout);
    crew_dismiss(&crew);
    return result.text;
}

#define WISH(...) ((struct layout_wish){ .counts = { __VA_ARGS__ } })

static void roles_are_dealt_over_the_hosts(void **state)
{
    assert_string_equal(lay_out("a", WISH(0)), "srb");
    assert_string_equal(lay_out("a\nb", WISH(0)), "sr b");
    assert_string_equal(lay_out("a\nb\nc", WISH(0)), "s b r");
    assert_string_equal(lay_out("a\nb\nc\nd\ne", WISH(0)), "s s s b rrr");
    assert_string_equal(lay_out("a\nb\nc\nd\ne", WISH(0, 2)), "s s b b rr");
    assert_string_equal(lay_out("a\nb\nc\nd\ne", WISH(1, 1, 3)), "s b r r r");
    assert_string_equal(lay_out("a\nb\nc\nd", WISH(4, 1, 1)), "ss ss b rrrr");
    assert_string_equal(lay_out("a\nb\nc\nd", WISH(1)), "s b r ");
}

static void a_hosts_file_may_name_the_roles(void **state)
{
    assert_string_equal(
        lay_out("\xef\xbb\xbf# mine\r\na  Sender=2, broker\r\n\r\nb\tsinkd # far\r\na senders=1",
                WISH(0)),
        "sssb rrr");
}

static void what_cannot_be_laid_out_is_refused(void **state)
{
    check_contains(lay_out("a sender\nb broker", WISH(0)), "has no receiver");
    check_contains(lay_out("a sender broker receiver", WISH(2)), "leave the flag out");
    check_contains(lay_out("a\nb slots=4", WISH(0)), "hosts:2: \"slots\" is no role");
    check_contains(lay_out("# none", WISH(0)), "names no host");
    check_contains(lay_out("a", WISH(1, 2)), "add senders");
    check_contains(lay_out("a", WISH(2, 1, 3)), "evenly");
    check_contains(lay_out("a", (struct layout_wish){ .sender_ids = "x,x" }),
                   "two senders would be sender-x");
    check_contains(lay_out("a", (struct layout_wish){ .counts = { 3 }, .sender_ids = "x,y" }),
                   "give one each");
    check_contains(lay_out("a", (struct layout_wish){ .path_template = "../{id}" }),
                   "is not a name");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roles_are_dealt_over_the_hosts),
        cmocka_unit_test(a_hosts_file_may_name_the_roles),
        cmocka_unit_test(what_cannot_be_laid_out_is_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
