/* Hosts and ranks, as schedulers and launchers give them. */
#include "support/scratch.h"
#include "weir/hosts/launcher.h"
#include "weir/hosts/parse.h"

/* The names with spaces between, or else the error. */
static const char *read_hosts(const char *text, bool is_file)
{
    static struct error result;
    struct hosts hosts = { 0 };
    if (is_file)
        file_write_text("hosts", text);
    if ((is_file ? hosts_from_file(&hosts, "hosts", &result)
                 : hosts_from_list(&hosts, text, &result)) == 0) {
        result.text[0] = '\0';
        for (size_t i = 0; i < hosts.count; i++)
            text_append(result.text, sizeof(result.text), "%s%s", i > 0 ? " " : "",
                        hosts.items[i].name);
    }
    hosts_shut_down(&hosts);
    return result.text;
}

static void each_form_is_read_in_a_list_and_in_a_file(void **state)
{
    static const char *const cases[][2] = {
        { "node[01-03,07]", "node01 node02 node03 node07" },
        { "n[8-10],gpu[1, 3]-ib,login", "n8 n9 n10 gpu1-ib gpu3-ib login" },
        { "r[1-2]n[09-10]:7500", "r1n09:7500 r1n10:7500 r2n09:7500 r2n10:7500" },
        { "10.0.0.[1-2]", "10.0.0.1 10.0.0.2" },
        { "a slots=4\nb slots = 4 max_slots=8 # the second\nc cpu=2\n", "a b c" },
        { "a:4\nb:128\nn[1-2]:4\nc:7500", "a b n1 n2 c:7500" },
        { "a:4,b:4", "a b" },
        { "a 4\nb 4", "a b" },
        { "a\na\nA\nb\nb\na\n", "a b" },
        { "::4\n[::1]:443\n[fe80::1%ib0]\n[a]:443", "::4 [::1]:443 [fe80::1%ib0] [a]:443" },
        { "\xef\xbb\xbf"
          "a,b\r\nc\r\n",
          "a b c" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(read_hosts(cases[i][0], false), cases[i][1]);
        assert_string_equal(read_hosts(cases[i][0], true), cases[i][1]);
    }
    assert_string_equal(read_hosts("sender broker a 4 b 4", false), "sender broker a b");
    assert_string_equal(read_hosts("a 4 all.q@a UNDEFINED\nb 4 all.q@b UNDEFINED", true), "a b");
}

static void a_node_file_may_have_a_line_for_every_core(void **state)
{
    struct hosts hosts = { 0 };
    struct error err;
    FILE *file = fopen("nodes", "we");
    for (unsigned line = 0; line < 1000 * 128; line++)
        fprintf(file, "x%04u.hsn.cluster.example\n", line / 128);
    fclose(file);
    check_ok(hosts_from_file(&hosts, "nodes", &err), &err);
    assert_int_equal(hosts.count, 1000);
    hosts_shut_down(&hosts);
}

static void what_is_unclear_is_refused(void **state)
{
    static const char *const cases[][2] = {
        { "n[3-1]", "is no range" },
        { "n[1-3", "is no range" },
        { "n[a-c]", "is no range" },
        { "n[]", "is no range" },
        { "n[1-999999999]", "more than 4096 hosts" },
        { "a slots=many", "slots" },
        { "4 a", "is no host" },
        { "user@a", "is no host" },
        { "slots=4", "is no host" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_contains(read_hosts(cases[i][0], false), cases[i][1]);
        check_contains(read_hosts(cases[i][0], true), cases[i][1]);
    }
    check_contains(read_hosts("a\nb sendr", true), "hosts:2: \"sendr\" is no role");
    check_contains(read_hosts("a sender=2", false), "roles go in a --hosts-file");
}

static void pals_gives_its_size_in_a_file(void **state)
{
    struct launch launch;
    struct error err;
    const int32_t head[40] = { [0] = 5, [20] = 12 };
    setenv("PALS_RANKID", "7", true);
    setenv("PALS_APID", "1f-2e", true);
    setenv("PALS_APINFO", "apinfo", true);
    assert_true(launcher_read(&launch, NULL, &err) < 0);
    check_contains(err.text, "set PMI_SIZE");
    FILE *file = fopen("apinfo", "we");
    assert_int_equal(fwrite(head, sizeof(head), 1, file), 1);
    fclose(file);
    check_ok(launcher_read(&launch, NULL, &err), &err);
    assert_int_equal(launch.rank, 7);
    assert_int_equal(launch.size, 12);
    check_contains(launch.job, "1f-2e");
    setenv("PMI_SIZE", "8", true);
    check_ok(launcher_read(&launch, NULL, &err), &err);
    assert_int_equal(launch.size, 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_is_read_in_a_list_and_in_a_file),
        cmocka_unit_test(a_node_file_may_have_a_line_for_every_core),
        cmocka_unit_test(what_is_unclear_is_refused),
        cmocka_unit_test(pals_gives_its_size_in_a_file),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
