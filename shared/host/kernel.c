#include "host/kernel.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"

bool kernel_read_line(char line[KERNEL_LINE_BYTES], const char *folder, const char *name)
{
    char path[PATH_MAX];
    int fd = open(text_format(path, sizeof(path), "%s/%s", folder, name),
                  O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, line, KERNEL_LINE_BYTES - 1);
    close(fd);
    line[length > 0 ? length : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return length > 0;
}

bool kernel_read_number(uint64_t *value, const char *folder, const char *name)
{
    char line[KERNEL_LINE_BYTES];
    if (!kernel_read_line(line, folder, name) || line[0] == '\0' ||
        line[strspn(line, "0123456789")] != '\0')
        return false;
    *value = strtoull(line, NULL, 10);
    return true;
}

uint64_t kernel_boot_id(void)
{
    char line[KERNEL_LINE_BYTES];
    const char *last_part =
        kernel_read_line(line, "/proc/sys/kernel/random", "boot_id") ? strrchr(line, '-') : NULL;
    return last_part != NULL ? strtoull(last_part + 1, NULL, 16) : 0;
}

void kernel_each_line(const char *folder, const char *name, void (*take)(char *line, void *context),
                      void *context)
{
    char path[PATH_MAX];
    char *line = NULL;
    size_t size = 0;
    FILE *file = fopen(text_format(path, sizeof(path), "%s/%s", folder, name), "re");
    if (file == NULL)
        return;
    while (getline(&line, &size, file) > 0) {
        line[strcspn(line, "\n")] = '\0';
        take(line, context);
    }
    free(line);
    fclose(file);
}
