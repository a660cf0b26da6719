/*
 * The examples of the README and of each guide, typed into one shell. A network namespace makes the
 * default port ours.
 */
#include "support/cluster.h"

#define CLOSING "\n```\n"

/*
 * Writes a page's blocks of one language to a file, and returns their number. A block whose first
 * line is "# NAME" goes to that file instead. The block of tools/dev is left to the soak, since it
 * runs these tests.
 */
static unsigned write_examples(const char *page, const char *language, const char *path)
{
    char opening[32];
    char name[PATH_MAX];
    text_format(opening, sizeof(opening), "\n```%s\n", language);
    char *text = file_read(text_format(name, sizeof(name), WEIR_TEST_DIR "/../%s", page), NULL);
    unsigned count = 0;
    for (char *block = text; (block = strstr(block, opening)) != NULL;) {
        block += strlen(opening);
        if (strncmp(block, "tools/dev", strlen("tools/dev")) == 0)
            continue;
        FILE *script = fopen(sscanf(block, "# %63s", name) == 1 ? name : path, "ae");
        fprintf(script, "%.*s\n", (int)(strstr(block, CLOSING) - block), block);
        assert_int_equal(fclose(script), 0);
        count++;
    }
    free(text);
    return count;
}

/* Gives what the commands have printed. */
static const char *follow(const char *page)
{
    assert_true(write_examples(page, "sh", "examples") > 0);
    const char *said = output_of(run(0, "/bin/bash -e examples"));
    await_process_count(0);
    return said;
}

static void the_readme_moves_a_file(void **state)
{
    assert_int_equal(shell("mkdir build && ln -s " WEIR_BIN_DIR " build/bin"), 0);
    follow("README.md");
    assert_same_files("copy.tar", "data.tar");
}

static int enter_with_programs(void **state)
{
    int status = scratch_enter(state);
    file_write_text("examples", "PATH=" WEIR_BIN_DIR ":$PATH\n"
#ifdef WEIR_PYTHON
                                "export PYTHONPATH=" WEIR_BIN_DIR "/../python\n"
                                "python3() { " WEIR_PYTHON " \"$@\"; }\n"
#endif
    );
    return status;
}

#define guide_test(name) cmocka_unit_test_setup_teardown(name, enter_with_programs, processes_leave)

static void the_first_steps_work(void **state)
{
    follow("docs/first-steps.md");
    assert_same_files("second.bin", "data.bin");
}

static void a_brokers_loss_is_survived(void **state)
{
    check_contains(follow("docs/guides/broker-loss.md"), "All is clear");
    assert_same_files("copy.bin", "data.bin");
    assert_int_equal(count_matches("b?/default"), 3);
}

static void a_cluster_is_qualified(void **state)
{
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", true);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", true);
    setenv("OMPI_MCA_rmaps_base_oversubscribe", "1", true);
    setenv("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe", true);
    const char *said = follow("docs/guides/qualify.md");
    check_contains(said, "a good link");
    check_contains(said, "rank-1  broker");
    check_contains(said, "It met at_risk<=0");
    assert_int_equal(count_matches("*.html"), 2);
    run(0, "weir compare baseline.json baseline.json");
}

#ifdef WEIR_PYTHON
static void the_python_example_works(void **state)
{
    assert_int_equal(write_examples("README.md", "python", "example.py"), 1);
    await_ready(spawn("brokerd"));
    setenv("PYTHONPATH", WEIR_BIN_DIR "/../python", true);
    check_contains(output_of(run(0, WEIR_PYTHON " example.py")), "9 {'frame': 9} (512, 512)\n");
}

static void a_detectors_data_is_landed(void **state)
{
    size_t bytes = 0;
    assert_int_equal(write_examples("docs/guides/detector.md", "python", ""), 1);
    follow("docs/guides/detector.md");
    char *frames = file_read("archive/run-1.dat", &bytes);
    assert_int_equal(bytes, 100 * 512 * 512);
    assert_int_equal(frames[bytes - 1], 99);
    free(frames);
}

static void workers_share_the_work(void **state)
{
    assert_int_equal(write_examples("docs/guides/workers.md", "python", ""), 2);
    check_contains(follow("docs/guides/workers.md"), "60\n");
    assert_file_holds("results/59.txt", "59.0\n");
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(the_readme_moves_a_file),  guide_test(the_first_steps_work),
        guide_test(a_brokers_loss_is_survived), guide_test(a_cluster_is_qualified),
#ifdef WEIR_PYTHON
        process_test(the_python_example_works), guide_test(a_detectors_data_is_landed),
        guide_test(workers_share_the_work),
#endif
    };
    int status = cluster_create();
    return status != 0 ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
