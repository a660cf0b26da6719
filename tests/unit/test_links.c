/* Which hosts and links a fabric's measurements show to be slow. */
#include "support/test.h"
#include "weir/fabric/links.h"

/* A row for each host that data comes from: "b" is a link short of bandwidth, "l" one with a high
 * latency, and "~" one that is a little worse in both. */
static void expect(size_t count, const char *matrix, const char *slow_hosts, const char *pairs)
{
    struct link_figures all[25];
    struct links links = { .host_count = count, .all = all };
    struct hosts hosts = { 0 };
    for (size_t i = 0; i < count; i++)
        hosts_add(&hosts, (const char[]){ (char)('a' + i), '\0' });
    for (size_t i = 0; i < count * count; i++) {
        char kind = matrix[i + i / count];
        all[i] = (struct link_figures){ kind == 'b'   ? 4e9
                                        : kind == '~' ? 6e9
                                                      : 1e10,
                                        kind == 'l'   ? 20e3
                                        : kind == '~' ? 9e3
                                                      : 2e3 };
    }
    links_find_normal(&links);
    json_t *result = links_to_json(&links, &hosts);
    char *found[] = { json_dumps(json_find(result, "slow_hosts"), JSON_COMPACT),
                      json_dumps(json_find(result, "slow_links"), JSON_COMPACT) };
    assert_string_equal(found[0], slow_hosts);
    assert_string_equal(found[1], pairs);
    free(found[0]);
    free(found[1]);
    json_decref(result);
    hosts_shut_down(&hosts);
}

static void a_link_or_a_host_is_named(void **state)
{
    expect(3, ".~. ... ~..", "[]", "[]");
    expect(2, ".b ..", "[]", "[[\"a\",\"b\"]]");
    expect(4, ".... ...l .... .l..", "[]", "[[\"b\",\"d\"]]");
    expect(3, ".b. b.b .b.", "[\"b\"]", "[]");
    expect(5, ".bbbb ..... ...b. ..... .....", "[\"a\"]", "[[\"c\",\"d\"]]");
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_link_or_a_host_is_named) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
