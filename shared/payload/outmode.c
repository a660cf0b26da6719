#include "payload/outmode.h"

#include <libgen.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/path.h"

static mode_t group_like_others(mode_t mode)
{
    return mode & ~(S_IRWXG & ~(mode << 3));
}

static bool has_acl(int fd)
{
    return fgetxattr(fd, ACCESS_ACL, NULL, 0) > 0;
}

/* A default ACL takes the place of the umask, and names others who get the group's bits. */
static mode_t for_new(const char *path, mode_t allowed)
{
    char copy[PATH_MAX];
    const char *folder = dirname(text_format(copy, sizeof(copy), "%s", path));
    return getxattr(folder, DEFAULT_ACL, NULL, 0) > 0 ? group_like_others(allowed) : allowed;
}

/* A folder's archive may yet bring a file that only its owner could read. */
static mode_t allowed_in_one_file(struct content content)
{
    return S_ISDIR(content.mode) ? S_IRWXU : content.mode;
}

/* Whoever could read an archive could see all that is in it. */
static mode_t allowed_in_folder(struct content content)
{
    mode_t mode = content.mode & ACCESSPERMS;
    return S_ISDIR(content.mode) ? mode : mode | (mode & (S_IRGRP | S_IROTH)) >> 2;
}

/* The owner must be able to read it back and go on in it. */
mode_t outmode_of_file(const char *path, struct content content)
{
    mode_t allowed = allowed_in_one_file(content) | S_IRUSR | S_IWUSR;
    return DEFFILEMODE & (content.has_mode ? for_new(path, allowed) : DEFFILEMODE);
}

mode_t outmode_of_folder(const char *path, struct content content)
{
    return content.has_mode ? for_new(path, allowed_in_folder(content) | S_IRWXU) : ACCESSPERMS;
}

mode_t outmode_of_entries(int folder, struct content content)
{
    const mode_t group = S_IRGRP | S_IXGRP;
    const mode_t others = S_IROTH | S_IXOTH;
    struct stat status;
    mode_t source = allowed_in_folder(content);
    mode_t limit = has_acl(folder) ? group_like_others(source) : source;
    if (!content.has_mode ||
        (fstat(folder, &status) == 0 && (status.st_mode & (group | others) & ~limit) == 0))
        return ALLPERMS;
    return (ALLPERMS & ~(S_IRWXG | S_IRWXO)) | ((source & group) == group ? S_IRWXG : 0) |
           ((source & others) == others ? S_IRWXO : 0);
}

int outmode_narrow(int fd, const char *name, struct content content, struct error *err)
{
    struct stat status;
    if (!content.has_mode)
        return 0;
    if (fstat(fd, &status) < 0)
        return error_system(err, -errno, "cannot examine %s", name);
    mode_t allowed = allowed_in_one_file(content);
    if (has_acl(fd))
        allowed = group_like_others(allowed);
    mode_t excess = status.st_mode & (S_IRWXG | S_IRWXO) & ~allowed;
    /* Some file systems show every file as executable, which lets nobody at its data. */
    if (!S_ISREG(status.st_mode) || excess == 0 ||
        fchmod(fd, status.st_mode & ALLPERMS & ~excess) == 0 || (excess & DEFFILEMODE) == 0)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "%s has the mode %04o, which is more open than the stream's source, and that "
                     "cannot be changed: %s; give an output that this user owns",
                     name, status.st_mode & ACCESSPERMS, strerror(errno));
}
