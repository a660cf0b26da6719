#include "host/runtime.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEW_MODE 0700
#define REMEDY "; set WEIR_RUNTIME_DIR to a folder that you can write"

static const char *chosen_dir(void)
{
    const char *chosen = getenv("WEIR_RUNTIME_DIR");
    return chosen != NULL && chosen[0] != '\0' ? chosen : NULL;
}

bool runtime_dir_is_chosen(void)
{
    return chosen_dir() != NULL;
}

int runtime_dir_name(char path[PATH_MAX], struct error *err)
{
    if (chosen_dir() != NULL)
        return path_format(path, err, "%s", chosen_dir());
    return path_format(path, err, "/dev/shm/weir-%u", geteuid());
}

/* Anyone can make the default name first, and would then own our sockets and counter files. */
int runtime_dir_check(const char *path, struct error *err)
{
    struct stat status;
    if (chosen_dir() != NULL)
        return 0;
    if (lstat(path, &status) < 0)
        return error_system(err, -errno, "cannot use the runtime folder %s", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return error_set(err, -EPERM, "%s is not a folder of this user's" REMEDY, path);
    if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
        return error_set(err, -EPERM, "others can write to %s; remove it, and it is made anew",
                         path);
    return 0;
}

int runtime_dir_prepare(char path[PATH_MAX], struct error *err)
{
    if (runtime_dir_name(path, err) < 0)
        return error_code(err);
    if ((mkdir(path, NEW_MODE) < 0 && errno != EEXIST) || access(path, W_OK | X_OK) < 0) {
        error_format_system(err, -errno, "cannot use the runtime folder %s", path);
        text_append(err->text, sizeof(err->text), REMEDY);
        return error_code(err);
    }
    return runtime_dir_check(path, err);
}

/* Any of this user's programs may have made it first. One with another mode is someone's choice. */
int runtime_dir_restore(const struct stat *old, struct error *err)
{
    char path[PATH_MAX];
    struct stat now;
    if (runtime_dir_prepare(path, err) < 0)
        return error_code(err);
    if (lstat(path, &now) < 0 || (now.st_uid != geteuid() && now.st_uid != old->st_uid))
        return error_set(err, -EPERM, "%s has another owner than before", path);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return 0;
    if (fstat(folder, &now) == 0 && now.st_uid == geteuid() &&
        (now.st_mode & ACCESSPERMS) == NEW_MODE) {
        bool has_owner = fchown(folder, old->st_uid, old->st_gid) == 0;
        fchmod(folder, old->st_mode & (has_owner ? ALLPERMS : S_IRWXU));
    }
    close(folder);
    return 0;
}
