/* `weir fabric` on agents: the provider's collectives, and what can be required. */
#include <stdlib.h>

#include "base/units.h"
#include "support/cluster.h"

#define FABRIC "weir fabric --json result --html page --duration 1ms pipeline.key_file=key "
#define TWO FABRIC "--size 4KiB --hosts 10.7.0.1,10.7.0.2 "

/* On a busy host a link may look slow, but nothing else may be wrong. Returns the report. */
static const char *expect_no_fault(const char *command)
{
    struct process *weir = spawn("%s", command);
    int status = await_exit(weir);
    json_t *result = load_json("result");
    assert_string_equal(json_find_text(result, "error"), "");
    assert_string_equal(json_find_text(result, "provider.error"), "");
    assert_int_equal(status, json_array_size(json_at(result, "slow_links")) > 0 ||
                                 json_array_size(json_at(result, "slow_hosts")) > 0);
    json_decref(result);
    return output_of(weir);
}

static json_t *provided_at(json_t *result, size_t index)
{
    return json_array_get(json_at(result, "provider.collectives"), index);
}

static bool has_twin(json_t *result, json_t *provided)
{
    JSON_EACH(own, json_at(result, "collectives"))
        if (json_equal(json_at(own, "name"), json_at(provided, "name")) &&
            json_equal(json_at(own, "bytes"), json_at(provided, "bytes")))
            return true;
    return false;
}

/* Five ranks make an uneven tree, and the size is no multiple of them or of one call's. */
static void the_providers_five_are_timed_beside_weirs_own(void **state)
{
    static const char *const names[] = { "barrier", "broadcast", "allreduce", "allgather",
                                         "scatter" };
    for (unsigned i = 1; i <= 5; i++)
        start_agent(i, 0);
    const char *report = expect_no_fault(
        FABRIC "--size 20008 --hosts 10.7.0.[1-5] --require=provider.allreduce<100s "
               "pipeline.network_protocol=ofi+tcp");
    json_t *result = load_json("result");
    assert_int_equal(json_array_size(json_at(result, "collectives")), 17);
    JSON_EACH(own, json_at(result, "collectives"))
        assert_string_equal(json_find_text(own, "by"), "weir");
    assert_int_equal(json_array_size(json_at(result, "provider.collectives")), 9);
    JSON_EACH(provided, json_at(result, "provider.collectives")) {
        bool is_large = provided_index > 0 && provided_index % 2 == 0;
        assert_string_equal(json_find_text(provided, "name"), names[(provided_index + 1) / 2]);
        assert_string_equal(json_find_text(provided, "by"), "provider");
        assert_true(has_twin(result, provided) && number_at(provided, "ns") > 0);
        assert_int_equal(number_at(provided, "calls") > 1, is_large);
    }
    assert_string_equal(
        json_find_text(json_array_get(json_at(result, "requirements"), 0), "measured"),
        format_duration(number_at(provided_at(result, 4), "ns")).text);
    json_decref(result);
    check_contains(report, "tcp;ofi_rxm has barrier, broadcast, allreduce, allgather,");
    check_contains(report, "Weir's own  the provider's");
    assert_int_equal(shell("grep -q 'ofi_rxm has barrier' page && grep -q 'in calls</th>' page"),
                     0);
}

static void a_provider_with_none_says_so(void **state)
{
    start_agent(1, 0);
    start_agent(2, 0);
    check_contains(expect_no_fault(TWO "pipeline.network_protocol=ofi+shm"),
                   "shm has no collectives of its own");
    assert_int_equal(shell("grep -q 'shm has no collectives' page"), 0);
    check_contains(
        errors_of(run(1, TWO "pipeline.network_protocol=ofi+shm --require=provider.barrier<1s")),
        "does not meet provider.barrier<1s: it measured no such figure");
}

static void expect_fault(const char *options, const char *cause, const char *host)
{
    const char *errors =
        errors_of(run(1, FABRIC "--size 4KiB pipeline.network_protocol=ofi+faulty %s", options));
    check_contains(errors, cause);
    check_contains(errors, host);
    json_t *result = load_json("result");
    assert_true(json_is_false(json_at(result, "ok")));
    check_contains(json_find_text(result, "provider.error"), cause);
    check_contains(json_find_text(result, "verdict.text"), cause);
    assert_int_equal(json_array_size(json_at(result, "links")), 2);
    assert_int_equal(json_array_size(json_at(result, "collectives")), 17);
    json_decref(result);
}

/* The first host is sound, and can only say that it has lost the other. */
static void a_faulty_provider_is_named_and_the_rest_stands(void **state)
{
    static const char *const faults[] = { "none", "wrong", "hang" };
    setenv("FI_PROVIDER_PATH", WEIR_STAND_IN_DIR, true);
    for (unsigned i = 0; i < COUNT_OF(faults); i++) {
        setenv("STAND_IN_FAULT", faults[i], true);
        start_agent(i + 1, 0);
    }
    unsetenv("FI_PROVIDER_PATH");
    expect_fault("--hosts 10.7.0.1,10.7.0.2", "the provider's allreduce gave a wrong result",
                 "10.7.0.2");
    expect_fault("--hosts 10.7.0.1,10.7.0.3 pipeline.peer_timeout=3s",
                 "the provider's allreduce did not finish within 3 s", "10.7.0.3");
    const char *report = expect_no_fault(FABRIC "--size 4KiB --hosts 10.7.0.2,10.7.0.3 "
                                                "pipeline.network_protocol=ofi+faulty "
                                                "--own-collectives");
    assert_null(strstr(report, "provider"));
}

static void a_missed_requirement_is_named(void **state)
{
    start_agent(1, 0);
    struct process *slow = start_agent(2, 0);
    const char *report = expect_no_fault(
        TWO "--require=bandwidth>=1KiB/s --require=latency<100s --require=barrier<=100s");
    check_contains(report, "meets");
    assert_null(strstr(report, "provider"));

    on_host(slow, "tc qdisc add dev eth0 root tbf rate 8mbit burst 4k latency 1s");
    struct process *weir = run(1, TWO "--require=bandwidth>=2MB/s --require=latency<=1ns "
                                      "--require=gather.short<1ns --require=gather<100s");
    json_t *result = load_json("result");
    json_t *links = json_at(result, "links");
    json_t *requirements = json_at(result, "requirements");
    bool is_second_worse = json_find_number(json_array_get(links, 1), "bytes_per_second") <
                           json_find_number(json_array_get(links, 0), "bytes_per_second");
    check_contains(json_find_text(json_array_get(requirements, 0), "measured"),
                   is_second_worse ? "/s from 10.7.0.2 to 10.7.0.1" : "/s from 10.7.0.1 to");
    for (size_t i = 0; i < 2; i++)
        assert_string_equal(
            json_find_text(json_array_get(requirements, 2 + i), "measured"),
            format_duration(number_at(json_array_get(json_at(result, "collectives"), 7 + i), "ns"))
                .text);
    JSON_EACH(requirement, requirements)
        assert_int_equal(json_is_true(json_at(requirement, "is_met")), requirement_index == 3);
    assert_true(json_is_false(json_at(result, "ok")));
    json_decref(result);
    check_contains(errors_of(weir), "the fabric does not meet bandwidth>=2MB/s: it measured ");
    check_contains(output_of(weir), "MISSES");
    assert_int_equal(shell("grep -q 'It misses latency&#60;=1ns' page"), 0);

    check_contains(errors_of(run(2, TWO "--require=p99<1s")), "use bandwidth, latency, or");
    check_contains(errors_of(run(2, TWO "--require=latency")), "it has no < or >");
    check_contains(errors_of(run(2, TWO "--require=latency<1GiB")), "--require latency<1GiB");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cluster_test(the_providers_five_are_timed_beside_weirs_own),
        cluster_test(a_provider_with_none_says_so),
        cluster_test(a_faulty_provider_is_named_and_the_rest_stands),
        cluster_test(a_missed_requirement_is_named),
    };
    choose_transport(argc, argv);
    int status = cluster_create();
    return status != 0 ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
