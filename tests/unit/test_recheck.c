/* A change that was found in a file is found again, as after a broker has lost the stream's tail.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "base/checksum.h"
#include "payload/recheck.h"
#include "support/test.h"

static int compare(const struct watched_file *file, void *context, struct error *err)
{
    return recheck_bytes(file, 0, 3, checksum_extend(0, "one", 3), err);
}

static void a_change_is_not_forgotten(void **state)
{
    struct watched_file file = { memfd_create("input", MFD_CLOEXEC), "input", .compare = compare };
    struct error err;
    assert_int_equal(write(file.fd, "one", 3), 3);
    assert_int_equal(fstat(file.fd, &file.status), 0);
    assert_int_equal(pwrite(file.fd, "other", 5, 0), 5);
    for (int i = 0; i < 2; i++)
        assert_int_equal(recheck_file(&file, UNLIMITED, &err), FILE_DIFFERS);
    close(file.fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_change_is_not_forgotten) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
