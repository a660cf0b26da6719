#include "base/path.h"

#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int path_format(char out[PATH_MAX], struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return error_set(err, -ENAMETOOLONG, "the path \"%.60s...\" is too long; use a shorter one",
                         out);
    return 0;
}

bool path_resolve(char out[PATH_MAX], const char *path)
{
    char head[PATH_MAX];
    struct stat status;
    size_t length = strlen(path);
    if (length >= PATH_MAX)
        return false;
    memcpy(head, path, length + 1);
    while (length > 0 && lstat(head, &status) < 0) {
        while (length > 0 && head[length - 1] != '/')
            length--;
        if (strcmp(head + length, "..") == 0)
            return false;
        length -= length > 1;
        head[length] = '\0';
    }
    if (realpath(length > 0 ? head : ".", out) == NULL)
        return false;
    const char *rest = path + length + strspn(path + length, "/");
    if (rest[0] != '\0')
        text_append(out, PATH_MAX, "%s%s", strcmp(out, "/") == 0 ? "" : "/", rest);
    return true;
}

bool path_list_next(const char **list, char out[PATH_MAX])
{
    const char *at = *list;
    size_t length = 0;
    if (at == NULL)
        return false;
    for (; *at != '\0' && *at != ','; at++) {
        at += at[0] == '\\' && at[1] == ',';
        if (length < PATH_MAX - 1)
            out[length++] = *at;
    }
    out[length] = '\0';
    *list = *at == ',' ? at + 1 : NULL;
    return true;
}

void path_list_add(char *list, size_t bytes, const char *path)
{
    size_t length = strlen(list);
    /* A slash keeps the last path's own backslash from the comma. */
    if (length > 0)
        text_append(list, bytes, "%s,", list[length - 1] == '\\' ? "/" : "");
    for (; *path != '\0'; path++)
        text_append(list, bytes, "%s%c", *path == ',' ? "\\" : "", *path);
}

unsigned path_list_count(const char *list)
{
    unsigned count = 0;
    for (char path[PATH_MAX]; path_list_next(&list, path);)
        count++;
    return count;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_is_same_file(const char *path, const char *other)
{
    struct stat one;
    struct stat two;
    return stat(path, &one) == 0 && stat(other, &two) == 0 && !S_ISCHR(one.st_mode) &&
           one.st_dev == two.st_dev && one.st_ino == two.st_ino;
}

const char *path_nearest_existing(char *path)
{
    while (access(path, F_OK) < 0 && errno == ENOENT && strcmp(path, ".") != 0)
        path = dirname(path);
    return path;
}

bool path_is_under(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}
