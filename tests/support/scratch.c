#include "support/scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "daemon/allocate.h"

static char folder[PATH_MAX];

int scratch_enter(void **state)
{
    const char *parent = getenv("TMPDIR");
    text_format(folder, sizeof(folder), "%s/weir-test-XXXXXX", parent != NULL ? parent : "/tmp");
    if (mkdtemp(folder) == NULL || chdir(folder) < 0)
        return -1;
    return setenv("WEIR_RUNTIME_DIR", folder, true);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

int scratch_leave(void **state)
{
    return chdir("/") < 0 ? -1 : nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void file_write(const char *path, const void *data, size_t bytes)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

void file_write_text(const char *path, const char *text)
{
    file_write(path, text, strlen(text));
}

char *file_read(const char *path, size_t *bytes)
{
    FILE *file = fopen(path, "re");
    struct stat status;
    if (file == NULL || fstat(fileno(file), &status) < 0)
        fail_with("cannot read %s: %s", path, strerror(errno));
    size_t room = max_u64((uint64_t)status.st_size, 16 * KIB); /* files in /proc have no size */
    char *data = allocate(room + 1, 1);
    size_t got = fread(data, 1, room, file);
    fclose(file);
    if (bytes != NULL)
        *bytes = got;
    return data;
}

void file_flip_bit(const char *path, off_t offset)
{
    char byte = 0;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= 4;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

void assert_file_holds(const char *path, const char *text)
{
    char *found = file_read(path, NULL);
    assert_string_equal(found, text);
    free(found);
}

void assert_same_files(const char *path, const char *other)
{
    size_t bytes = 0;
    size_t other_bytes = 0;
    char *data = file_read(path, &bytes);
    char *other_data = file_read(other, &other_bytes);
    bool same = bytes == other_bytes && memcmp(data, other_data, bytes) == 0;
    free(data);
    free(other_data);
    if (!same)
        fail_with("%s (%zu bytes) differs from %s (%zu bytes)", path, bytes, other, other_bytes);
}
