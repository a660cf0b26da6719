#include "base/file.h"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL_NAME "system.posix_acl_access"

/* A record lock, since on GPFS flock() keeps out only the processes of the same host. */
int file_lock(int fd)
{
    const struct flock lock = { .l_type = F_WRLCK };
    if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLK, &lock)) == 0)
        return 0;
    return errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;
}

/*
 * With an ACL, the group's bits in the mode are only the mask over its entries. Without the ACL,
 * whoever an entry named counts among the group or the others, so each entry narrows those.
 */
uint16_t file_content_mode(int fd, mode_t mode)
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[512];
    } acl;
    ssize_t bytes = fgetxattr(fd, ACL_NAME, &acl, sizeof(acl));
    if (bytes < 0)
        return (uint16_t)(mode & (errno == ENODATA || errno == ENOTSUP ? ACCESSPERMS : S_IRWXU));
    mode_t mask = (mode & S_IRWXG) >> 3;
    for (size_t i = 0; i < (size_t)bytes / sizeof(acl.entries[0]); i++) {
        mode_t denied = S_IRWXO & ~(acl.entries[i].e_perm & mask);
        if (acl.entries[i].e_tag == ACL_GROUP_OBJ || acl.entries[i].e_tag == ACL_USER)
            mode &= ~(denied << 3);
        if (acl.entries[i].e_tag == ACL_GROUP || acl.entries[i].e_tag == ACL_USER)
            mode &= ~denied;
    }
    return (uint16_t)(mode & ACCESSPERMS);
}

/* Without the old file's group or ACL, everyone but the owner gets what all of them had. */
static void copy_access(int fd, int old_fd)
{
    char acl[4096];
    struct stat old;
    if (fstat(old_fd, &old) < 0)
        return;
    ssize_t bytes = fgetxattr(old_fd, ACL_NAME, acl, sizeof(acl));
    fremovexattr(fd, ACL_NAME); /* what the folder has handed down */
    bool has_group = fchown(fd, (uid_t)-1, old.st_gid) == 0;
    if (has_group && bytes > 0 && fsetxattr(fd, ACL_NAME, acl, (size_t)bytes, 0) == 0)
        return;
    mode_t mode = file_content_mode(old_fd, old.st_mode);
    mode_t common = mode >> 3 & mode & S_IRWXO;
    fchmod(fd, has_group ? mode : (mode & S_IRWXU) | common << 3 | common);
}

/* It is private until it has the mode of the file that it replaces. A new one follows the umask. */
static int create_like(const char *path, const char *old_path)
{
    int old_fd = open(old_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    mode_t mode = old_fd < 0 && errno == ENOENT ? DEFFILEMODE : S_IRUSR | S_IWUSR;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    int status = fd < 0 ? -errno : fd;
    if (fd >= 0 && old_fd >= 0)
        copy_access(fd, old_fd);
    if (old_fd >= 0)
        close(old_fd);
    return status;
}

/* A collector of files passes over the draft for its suffix. */
int draft_open(struct draft *draft, const char *target, struct error *err)
{
    draft->target = target;
    if (path_format(draft->path, err, "%s.%d.draft", target, getpid()) < 0)
        return error_code(err);
    unlink(draft->path); /* in a container, a process that was killed had the same id */
    int fd = create_like(draft->path, target);
    if (fd < 0)
        return error_system(err, fd, "cannot create a file beside %s", target);
    draft->file = fdopen(fd, "w");
    ASSERT(draft->file != NULL);
    return 0;
}

int draft_commit(struct draft *draft, struct error *err)
{
    bool has_failed = ferror(draft->file) != 0;
    if (fclose(draft->file) == 0 && !has_failed && rename(draft->path, draft->target) == 0)
        return 0;
    error_format_system(err, -errno, "cannot write %s", draft->target);
    unlink(draft->path);
    return error_code(err);
}
