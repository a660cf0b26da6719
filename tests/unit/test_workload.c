/* A mix's settings, as Weir's own keys and as sai3-bench's YAML; its sizes, bytes and stock. */
#include <math.h>

#include "support/scratch.h"
#include "weir/mix/stock.h"

static struct conf conf;
static struct mix mix;
static struct error err;

static void start_anew(void)
{
    conf_destroy(&conf);
    conf_init(&conf);
}

static int load_file(const char *path)
{
    start_anew();
    return conf_load_file(&conf, path, &err) < 0 ? err.code : workload_read_mix(&conf, &mix, &err);
}

static int load(const char *text)
{
    file_write_text("test.yaml", text);
    return load_file("test.yaml");
}

static void a_whole_file_is_translated(void **state)
{
    check_ok(load_file(WEIR_FIXTURE_DIR "/sai3.yaml"), &err);
    assert_string_equal(conf.workload.target, "file:///scratch/bench/");
    assert_int_equal(conf.workload.duration_ns, 90 * SECOND);
    assert_int_equal(conf.workload.concurrency, 24);
    assert_string_equal(conf.workload.prepare,
                        "300:prepared-1:uniform:8192:8192,12:prepared-2:uniform:1MiB:3MiB");
    assert_string_equal(conf.workload.mix,
                        "get:45:prepared-1,put:25:put-2:lognormal:2097152:500000:4096:16777216,"
                        "put:5:put-3:700,stat:15:prepared-1+prepared-2,list:3,delete:7:put-2");
    assert_int_equal(mix.set_count, 4);
    assert_int_equal(mix.weighted.items[1].sizes.max, 700);
    assert_int_equal(mix.weighted.items[3].sets, 3);
}

static void objects_that_a_file_takes_to_exist_are_prepared(void **state)
{
    struct mix_target target;
    check_ok(load("workload:\n- op: get\n  path: s3://bucket/data/*\n  weight: 1\n"), &err);
    assert_string_equal(conf.workload.prepare, "100:prepared-1");
    assert_true(workload_read_target(&conf, &target, &err) < 0);
    check_contains(err.text, "test.yaml:2: workload.target: a mix cannot run on s3://");
    check_ok(conf_assign(&conf, "workload.target=direct:///data", &err), &err);
    check_ok(workload_read_target(&conf, &target, &err), &err);
    assert_int_equal(target.kind, TARGET_DIRECT);
    assert_string_equal(target.folder, "/data");
}

static void a_mistake_in_a_file_names_its_line(void **state)
{
    static const char *const cases[][2] = {
        { "workload:\n- {op: put, weight: 1}\n- {op: mkdir, weight: 1}", ":3: \"mkdir\" is no op" },
        { "workload:\n- op: put\n  wieght: 1", ":2: this entry needs both" },
        { "workload:\n- op: put\n  weight: 1\n  objectsize: 9",
          ":4: workload.0.objectsize: there" },
        { "workload:\n- {op: put, weight: 0.5}", "\"0.5\" is no weight" },
        { "workload:\n- {op: put, weight: 1, size_spec: {type: zipf}}", "sizes are unclear" },
        { "workload:\n- op: put\n  weight: 1\n  object_size: 1,024", ":4: " },
        { "workload:\n  op: put\n  weight: 1", "a list belongs here" },
        { "target: file:///x\nduration: 5", ":2: duration: " },
        { "target: file:///x\nconcurency: 5", "did you mean concurrency" },
        { "target: file:///x", "has no operations" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(load(cases[i][0]) < 0);
        check_contains(err.text, cases[i][1]);
    }
}

static void a_mistake_in_a_key_names_the_remedy(void **state)
{
    static const char *const cases[][2] = {
        { "workload.mix=put", "as in put:30" },
        { "workload.mix=put:-1", "is no weight" },
        { "workload.mix=put:0,get:0", "every weight is 0" },
        { "workload.mix=copy:1", "use put, get, list" },
        { "workload.mix=put:1:4KiB", "two colons" },
        { "workload.mix=get:1::4KiB", "only a put takes a size" },
        { "workload.mix=get:1:cold", "nothing fills the set \"cold\"" },
        { "workload.object_size=0", "out of range" },
        { "workload.object_size=uniform:2MiB:1MiB", "swap them" },
        { "workload.object_size=lognormal:1MiB", "lognormal:MEAN:DEVIATION" },
        { "workload.object_size=uniform", "uniform:MIN:MAX" },
        { "workload.prepare=many", "is no count" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_anew();
        assert_true(conf_assign(&conf, cases[i][0], &err) < 0 ||
                    workload_read_mix(&conf, &mix, &err) < 0);
        check_contains(err.text, cases[i][1]);
    }
}

static void expect_moments(const char *sizes, double mean, double deviation)
{
    const unsigned count = 100000;
    uint64_t random = 1;
    double sum = 0;
    double squares = 0;
    start_anew();
    check_ok(conf_set(&conf, "workload.object_size", sizes, "test", &err), &err);
    check_ok(workload_read_mix(&conf, &mix, &err), &err);
    for (unsigned i = 0; i < count; i++) {
        uint64_t bytes = object_draw_size(&mix.sets[0].sizes, &random);
        assert_in_range(bytes, mix.sets[0].sizes.min, mix.sets[0].sizes.max);
        sum += (double)bytes;
        squares += pow((double)bytes - mean, 2);
    }
    assert_true(fabs(sum / count - mean) <= mean / 100);
    assert_true(fabs(sqrt(squares / count) - deviation) <= deviation / 50);
}

static void sizes_have_the_distribution_that_was_named(void **state)
{
    expect_moments("4097", 4097, 0);
    expect_moments("uniform:1000:3000", 2000, 2000 / sqrt(12));
    expect_moments("lognormal:1MB:500kB", 1e6, 5e5);
    expect_moments("lognormal:1MB:1kB:2MB:3MB", 2e6, 0);
}

static void any_other_bytes_are_corrupt(void **state)
{
    static uint8_t data[3 * BLOCK_BYTES + 5];
    const struct object object = { .seed = 7, .bytes = sizeof(data) };
    const struct object other = { .seed = 8, .bytes = sizeof(data) };
    object_fill(&object, 0, data, sizeof(data));
    check_ok(object_verify(&object, 4001, data + 4001, sizeof(data) - 4001, &err), &err);
    assert_true(object_verify(&other, 0, data, sizeof(data), &err) < 0);
    assert_true(object_verify(&other, 0, data + BLOCK_BYTES, BLOCK_BYTES, &err) < 0);
    assert_true(object_verify(&object, BLOCK_BYTES, data, BLOCK_BYTES, &err) < 0);
    data[sizeof(data) - 1] ^= 1;
    assert_true(object_verify(&object, 0, data, sizeof(data), &err) < 0);
}

static void an_object_in_use_is_never_taken(void **state)
{
    struct stock stock = { 0 };
    struct object *object = calloc(1, sizeof(*object));
    stock_add(&stock, 2, object);
    assert_null(stock_borrow(&stock, 3, 0));
    assert_ptr_equal(stock_borrow(&stock, 7, 0), object);
    assert_null(stock_take(&stock, 7, 0));
    object->users--;
    assert_ptr_equal(stock_take(&stock, 7, 0), object);
    assert_null(stock_borrow(&stock, 7, 0));
    free(object);
    stock_destroy(&stock);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_file_is_translated),
        cmocka_unit_test(objects_that_a_file_takes_to_exist_are_prepared),
        cmocka_unit_test(a_mistake_in_a_file_names_its_line),
        cmocka_unit_test(a_mistake_in_a_key_names_the_remedy),
        cmocka_unit_test(sizes_have_the_distribution_that_was_named),
        cmocka_unit_test(any_other_bytes_are_corrupt),
        cmocka_unit_test(an_object_in_use_is_never_taken),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
