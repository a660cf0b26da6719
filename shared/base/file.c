#include "base/file.h"

#include <fcntl.h>
#include <isa-l/crc64.h>
#include <libgen.h>
#include <linux/magic.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A record lock, since on GPFS flock() keeps out only the processes of the same host. */
int file_lock(int fd)
{
    const struct flock lock = { .l_type = F_WRLCK };
    if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLK, &lock)) == 0)
        return 0;
    return errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;
}

struct fd_path file_path_of(int fd)
{
    struct fd_path path;
    text_format(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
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
    ssize_t bytes = fgetxattr(fd, ACCESS_ACL, &acl, sizeof(acl));
    if (bytes < 0 && errno == EBADF) /* it was opened with O_PATH */
        bytes = getxattr(file_path_of(fd).text, ACCESS_ACL, &acl, sizeof(acl));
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

/* An inode's number is soon used again, so its time of birth counts too where it has one. */
int file_identity(int fd, uint64_t *identity)
{
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status) < 0)
        return -errno;
    bool has_birth = (status.stx_mask & STATX_BTIME) != 0;
    const uint64_t words[] = { status.stx_ino, has_birth ? (uint64_t)status.stx_btime.tv_sec : 0,
                               has_birth ? status.stx_btime.tv_nsec : 0 };
    *identity = crc64_ecma_refl(0, (const uint8_t *)words, sizeof(words));
    return 0;
}

/* On FUSE it succeeds without asking the server, and NFS and Lustre promise nothing. */
bool file_can_sync_all(int fd)
{
    struct statfs system;
    if (fstatfs(fd, &system) < 0)
        return false;
    uint32_t type = (uint32_t)system.f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == F2FS_SUPER_MAGIC || type == TMPFS_MAGIC;
}

/*
 * Syncs the folder of the file itself, and not of a link to it. Where that cannot be opened, as a
 * drop folder cannot, the whole file system is synced.
 */
int file_sync_name(int fd, const char *path)
{
    char real[PATH_MAX];
    int folder = realpath(path, real) != NULL ? open(dirname(real), O_RDONLY | O_CLOEXEC) : -1;
    int status = (folder < 0 ? syncfs(fd) : fsync(folder)) < 0 ? -errno : 0;
    if (folder >= 0)
        close(folder);
    return status;
}

/* Without the old file's group or ACL, everyone but the owner gets what all of them had. */
static void copy_access(int fd, int old_fd)
{
    char acl[4096];
    struct stat old;
    if (fstat(old_fd, &old) < 0)
        return;
    ssize_t bytes = fgetxattr(old_fd, ACCESS_ACL, acl, sizeof(acl));
    fremovexattr(fd, ACCESS_ACL); /* what the folder has handed down */
    bool has_group = fchown(fd, (uid_t)-1, old.st_gid) == 0;
    if (has_group && bytes > 0 && fsetxattr(fd, ACCESS_ACL, acl, (size_t)bytes, 0) == 0)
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
    if (draft->file != NULL)
        return 0;
    close(fd);
    unlink(draft->path);
    return error_no_memory(err);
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
