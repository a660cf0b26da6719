/* Which points a sweep tries and how it ranks them, with a formula in place of the runs. */
#include "support/test.h"
#include "weir/sweep/results.h"

#define TWELVE "=1,2,3,4,5,6,7,8,9,10,11,12"

static char order[512];

/* A hill with its top at the choices 7, 3 and 9. What has 0 first cannot run. */
static int climb(struct sweep *sweep, struct candidate *candidate)
{
    static const int top[] = { 7, 3, 9 };
    double height = 1000 + 10 * (double)json_array_size(candidate->trials);
    for (size_t i = 0; i < min_u64(json_array_size(sweep->space), COUNT_OF(top)); i++)
        height -= (candidate->point.choices[i] - top[i]) * (candidate->point.choices[i] - top[i]);
    text_append(order, sizeof(order), "%x", candidate->point.choices[0]);
    return json_array_append_new(
        candidate->trials, candidate->point.choices[0] == 0
                               ? json_pack("{ss ss}", "status", "skipped", "reason", "too low")
                               : json_pack("{ss ss s{sf}}", "status", "ok", "transport", "shm",
                                           "figures", "bytes_per_second", height));
}

static json_t *sweep_over(size_t axis_count, uint64_t budget, uint64_t repeats, uint64_t seed)
{
    static const char *const axes[] = { "broker.concurrent_writes" TWELVE,
                                        "broker.concurrent_rdma_pulls" TWELVE,
                                        "sender_to_broker.messages_per_batch" TWELVE };
    struct sweep sweep = { .space = json_array(),
                           .rank = metric_named("throughput"),
                           .repeats = repeats,
                           .budget = budget,
                           .seed = seed };
    order[0] = '\0';
    for (size_t i = 0; i < axis_count; i++)
        check_ok(space_add_axis(sweep.space, axes[i], &sweep.error), &sweep.error);
    check_ok(search_run(&sweep, climb), &sweep.error);
    json_t *result = results_to_json(&sweep, true);
    search_destroy(&sweep);
    json_decref(sweep.space);
    return result;
}

static void a_grid_is_repeated_in_shuffled_order(void **state)
{
    json_t *result = sweep_over(1, 0, 3, 1);
    const json_t *points = json_find(result, "points");
    const json_t *figure = json_find(json_array_get(points, 0), "figures.bytes_per_second");
    assert_int_equal(strlen(order), 12 + 11 + 11);
    assert_memory_not_equal(order, "0123456789ab", 12);
    assert_memory_not_equal(order + 12, order + 23, 11);
    assert_string_equal(
        json_string_value(json_object_get(json_find(result, "best"), "broker.concurrent_writes")),
        "8");
    assert_int_equal(json_find_number(figure, "min"), 1000);
    assert_int_equal(json_find_number(figure, "median"), 1010);
    assert_int_equal(json_find_number(figure, "max"), 1020);
    assert_string_equal(json_find_text(json_array_get(points, 11), "reason"), "too low");
    check_contains(json_find_text(result, "verdict.text"), "may be equal");
    json_decref(result);
}

static void the_median_of_two_repeats_lies_between_them(void **state)
{
    json_t *result = sweep_over(1, 0, 2, 1);
    const json_t *best = json_array_get(json_find(result, "points"), 0);
    assert_int_equal(json_find_number(best, "figures.bytes_per_second.median"), 1005);
    json_decref(result);
}

/* Of the 1728 points, 33 are within 4 of the top, so 60 blind draws would miss them one time in
 * three. */
static void a_budget_climbs_near_the_top(void **state)
{
    for (uint64_t seed = 0; seed < 20; seed++) {
        json_t *result = sweep_over(3, 60, 1, seed);
        size_t measured = 0;
        JSON_EACH(point, json_find(result, "points"))
            measured += json_find_count(point, "runs");
        assert_int_equal(measured, 60);
        assert_in_range(json_find_number(json_array_get(json_find(result, "points"), 0),
                                         "figures.bytes_per_second.median"),
                        996, 1000);
        json_decref(result);
    }
}

static void values_may_hold_commas_and_spaces(void **state)
{
    json_t *space = json_array();
    struct error err;
    check_ok(space_add_axis(space, "broker.cores = \"0,1\" , 2 ,\"3\"", &err), &err);
    assert_int_equal(space_axis_size(space, 0), 3);
    for (uint8_t i = 0; i < 3; i++) {
        json_t *point = space_describe(space, (struct point){ { i } });
        assert_string_equal(json_find_text(point, "name") + strlen("broker.cores="),
                            ((const char *[]){ "0,1", "2", "3" })[i]);
        json_decref(point);
    }
    assert_int_equal(space_add_axis(space, "sender.cores=\"0,1", &err), -EINVAL);
    json_decref(space);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_grid_is_repeated_in_shuffled_order),
        cmocka_unit_test(the_median_of_two_repeats_lies_between_them),
        cmocka_unit_test(a_budget_climbs_near_the_top),
        cmocka_unit_test(values_may_hold_commas_and_spaces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
