/* Runs a fuzz target on its saved cases: a file with one on each line, in hexadecimal. */
#include <openssl/crypto.h>
#include <stdio.h>

#include "fuzz/fuzz.h"
#include "support/scratch.h"

static void every_saved_case_passes(void **state)
{
    char *text = file_read(*state, NULL);
    unsigned count = 0;
    for (char *line = strtok(text, "\n"); line != NULL; line = strtok(NULL, "\n"), count++) {
        long bytes = 0;
        uint8_t *data = OPENSSL_hexstr2buf(line, &bytes);
        assert_non_null(data);
        LLVMFuzzerTestOneInput(data, (size_t)bytes);
        OPENSSL_free(data);
    }
    assert_true(count > 0);
    free(text);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = { cmocka_unit_test_prestate(every_saved_case_passes,
                                                                  argv[1]) };
    return argc == 2 ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_USAGE;
}
