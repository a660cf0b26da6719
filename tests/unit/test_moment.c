/* Times and ages, as people type them for receiver.from and receiver.until. */
#include "conf/conf.h"
#include "support/test.h"

#define NOON 1714564800 /* 2024-05-01T12:00:00Z */

static int set_berlin(void **state)
{
    return setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", true);
}

static uint64_t unix_ns_of(const char *text)
{
    struct moment moment;
    struct error err;
    check_ok(moment_parse(text, &moment, &err), &err);
    return moment_unix_ns(moment, NOON * SECOND);
}

static void a_time_has_many_spellings(void **state)
{
    static const char *const noons[] = {
        "2024-05-01T12:00:00Z",
        "2024-05-01t12:00:00z",
        "2024-05-01 12:00:00Z",
        "2024-05-01T12:00Z",
        "2024-05-01T12Z",
        "20240501T120000Z",
        "2024-05-01_12:00:00 UTC",
        "2024/05/01 12:00 GMT",
        "2024-5-1 9:00-03:00",
        "2024-05-01T14:00:00+02:00",
        "2024-05-01 14:00:00 +0200",
        "2024-05-01T14:00+02",
        "2024-05-01 17:30 UTC+5:30",
        "2024-05-02T00:00:00+12:00",
        "2024-04-30T24:00:00-12:00",
        "2024-05-01 12:00:00 +0000 UTC",
        " 2024-05-01T12:00:00.000Z ",
        "2024-05-01 14:00",
        "2024-05-01T14:00:00",
        "@1714564800",
        "now",
        "NOW",
        "-0s",
    };
    for (size_t i = 0; i < COUNT_OF(noons); i++)
        if (unix_ns_of(noons[i]) != NOON * SECOND)
            fail_with("%s is %s", noons[i], format_time(unix_ns_of(noons[i])).text);
    static const char *const others[][2] = {
        { "2024-05-01T12:00:00.25Z", "2024-05-01T12:00:00.250000000Z" },
        { "2024-05-01T12:00:00,1234567899Z", "2024-05-01T12:00:00.123456789Z" },
        { "@1714564800.000000001", "2024-05-01T12:00:00.000000001Z" },
        { "2024-05-01", "2024-04-30T22:00:00.000000000Z" },
        { "2024-01-01", "2023-12-31T23:00:00.000000000Z" },
        { "2024-02-29Z", "2024-02-29T00:00:00.000000000Z" },
        { "2024-03-31 03:00", "2024-03-31T01:00:00.000000000Z" },
        { "2016-12-31T23:59:60Z", "2017-01-01T00:00:00.000000000Z" },
        { "1960-01-01", "1970-01-01T00:00:00.000000001Z" },
        { "-10min", "2024-05-01T11:50:00.000000000Z" },
        { "-1.5 h", "2024-05-01T10:30:00.000000000Z" },
        { "-36500d", "1970-01-01T00:00:00.000000001Z" },
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_string_equal(format_time(unix_ns_of(others[i][0])).text, others[i][1]);
}

static const char *refusal_of(const char *from, const char *until)
{
    static struct error err;
    struct conf conf;
    conf_init(&conf);
    if (conf_set(&conf, "receiver.from", from, "-s", &err) == 0 &&
        conf_set(&conf, "receiver.until", until, "-s", &err) == 0 && conf_finish(&conf, &err) == 0)
        err.text[0] = '\0';
    conf_destroy(&conf);
    return err.text;
}

static void what_is_unclear_is_refused_with_the_remedy(void **state)
{
    static const char *const cases[][2] = {
        { "01/05/2024", "write it year first" },
        { "01.05.2024 12:00", "write it year first" },
        { "14:30", "write it year first" },
        { "2024-05", "write it year first" },
        { "2024-05-011", "write it year first" },
        { "2024-05-01-12", "write it year first" },
        { "2024-05-01T", "write it year first" },
        { "2024-05-01 12:00 CEST", "write it year first" },
        { "2024-05-01 2:00 PM", "write it year first" },
        { "2024-05-01 12:5", "write it year first" },
        { "2024-05-01T12:00+25:00", "write it year first" },
        { "2023-02-29", "there is no such time" },
        { "2024-31-05", "there is no such time" },
        { "2024-05-01T24:01Z", "there is no such time" },
        { "9999-01-01", "there is no such time" },
        { "2024-03-31 02:30", "clocks skip" },
        { "2024-10-27 02:30", "clocks twice show" },
        { "10min", "for that long ago, write -10min" },
        { "-10", "is not an age" },
        { "-10m", "is not an age" },
        { "@5min", "is not a Unix time" },
        { "yesterday", "is not a place to" },
        { "", "is not a place to" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_contains(refusal_of(cases[i][0], "never"), cases[i][1]);
        check_contains(refusal_of("start", cases[i][0]), cases[i][1]);
    }
    check_contains(refusal_of("start", "end"), "use never, now,");
    check_contains(refusal_of("6", "5"), "swap them");
    check_contains(refusal_of("-1min", "-10min"), "swap them");
    check_contains(refusal_of("2024-05-02", "2024-05-01"), "swap them");
    assert_string_equal(refusal_of("-10min", "-1min"), "");
    assert_string_equal(refusal_of("oldest", "5"), "");
    assert_string_equal(refusal_of("-10min", "2024-05-01"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_time_has_many_spellings),
        cmocka_unit_test(what_is_unclear_is_refused_with_the_remedy),
    };
    return cmocka_run_group_tests(tests, set_berlin, NULL);
}
