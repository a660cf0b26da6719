/* The README's examples, typed into one shell. A network namespace makes the default port ours. */
#include "support/cluster.h"

#define CLOSING "\n```\n"

/* The block of tools/dev is left to the soak, since it runs these tests. */
static unsigned write_examples(const char *language, const char *path)
{
    char opening[32];
    text_format(opening, sizeof(opening), "\n```%s\n", language);
    char *readme = file_read(WEIR_TEST_DIR "/../README.md", NULL);
    FILE *script = fopen(path, "we");
    unsigned count = 0;
    for (char *block = readme; (block = strstr(block, opening)) != NULL;) {
        block += strlen(opening);
        if (strncmp(block, "tools/dev", strlen("tools/dev")) == 0)
            continue;
        fprintf(script, "%.*s\n", (int)(strstr(block, CLOSING) - block), block);
        count++;
    }
    assert_int_equal(fclose(script), 0);
    free(readme);
    return count;
}

static void every_example_works(void **state)
{
    assert_int_equal(write_examples("sh", "examples"), 2);
    assert_int_equal(shell("mkdir build && ln -s " WEIR_BIN_DIR " build/bin"), 0);
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", true);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", true);
    setenv("OMPI_MCA_rmaps_base_oversubscribe", "1", true);
    const char *said = output_of(run(0, "/bin/bash -e examples"));
    check_contains(said, "rank-1  broker");
    assert_same_files("copy.tar", "data.tar");
    assert_int_equal(count_matches("run.html") + count_matches("weir-sweep-*/best.conf"), 2);
    await_process_count(0);
}

#ifdef WEIR_PYTHON
static void the_python_example_works(void **state)
{
    assert_int_equal(write_examples("python", "example.py"), 1);
    await_ready(spawn("brokerd"));
    setenv("PYTHONPATH", WEIR_BIN_DIR "/../python", true);
    check_contains(output_of(run(0, WEIR_PYTHON " example.py")), "9 {'frame': 9} (512, 512)\n");
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(every_example_works),
#ifdef WEIR_PYTHON
        process_test(the_python_example_works),
#endif
    };
    int status = cluster_create();
    return status != 0 ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
