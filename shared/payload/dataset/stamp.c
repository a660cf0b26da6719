#include "payload/dataset/stamp.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/file.h"

static const char *const unkept_names[UNKEPT_COUNT] = {
    [UNKEPT_OWNERS] = "owners",
    [UNKEPT_ATTRIBUTES] = "user attributes",
    [UNKEPT_ACLS] = "ACLs",
    [UNKEPT_HARD_LINKS] = "hard links, which become copies",
    [UNKEPT_SETGID] = "the setgid bit of folders",
    [UNKEPT_OTHERS_FOLDERS] = "the mode, time and attributes of folders that others own",
    [UNKEPT_PRIVILEGES] = "set-id bits of files, or attributes of the system",
};

void stamp_say_unkept(struct stamper *stamper, enum unkept kind, const struct item *item,
                      const char *why)
{
    if ((atomic_fetch_or(&stamper->said, 1U << kind) & 1U << kind) == 0)
        diag_warning("%s does not keep %s: %s. The first such entry is %s", stamper->folder,
                     unkept_names[kind], why, item->path);
}

/* For a call that has just failed. Only a fault of the disk stops the transfer. */
static int do_without(struct stamper *stamper, enum unkept kind, const struct item *item)
{
    if (errno == EIO)
        return -EIO;
    stamp_say_unkept(stamper, kind, item, strerror(errno));
    return 0;
}

static int set_owner(struct stamper *stamper, const struct item *item, int fd, const char *name)
{
    return !stamper->keeps_owners || fchownat(fd, name, item->owner, item->group,
                                              AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0
               ? 0
               : do_without(stamper, UNKEPT_OWNERS, item);
}

/* An entry that an earlier stamp has made read-only takes no user attribute, but has it already. */
static bool set_attribute(int fd, const struct attribute *attribute)
{
    char value[XATTR_SIZE_MAX];
    if (fsetxattr(fd, attribute->name, attribute->value, attribute->bytes, 0) == 0)
        return true;
    int code = errno;
    bool has_it =
        fgetxattr(fd, attribute->name, value, sizeof(value)) == (ssize_t)attribute->bytes &&
        memcmp(value, attribute->value, attribute->bytes) == 0;
    errno = code;
    return has_it;
}

/* `kind` is UNKEPT_ACLS or UNKEPT_ATTRIBUTES. Without its ACL, an item's mode is narrow enough. */
static int set_attributes(struct stamper *stamper, const struct item *item, int fd,
                          enum unkept kind)
{
    for (const struct attribute *one = item->attributes; one != NULL; one = one->next) {
        bool is_access = strcmp(one->name, ACCESS_ACL) == 0;
        if ((is_access || strcmp(one->name, DEFAULT_ACL) == 0) != (kind == UNKEPT_ACLS))
            continue;
        if (is_access && item->allowed != ALLPERMS)
            stamp_say_unkept(stamper, kind, item, "it is more open than the top of the source");
        else if (!set_attribute(fd, one) && do_without(stamper, kind, item) < 0)
            return -EIO;
    }
    return 0;
}

static int begin_stamp(struct stamper *stamper, const struct item *item, int fd)
{
    if (item->has_foreign_attributes ||
        (!S_ISDIR(item->mode) && (item->mode & (S_ISUID | S_ISGID)) != 0))
        stamp_say_unkept(stamper, UNKEPT_PRIVILEGES, item, "a stream must not grant a privilege");
    int status = set_owner(stamper, item, fd, "");
    return status < 0 ? status : set_attributes(stamper, item, fd, UNKEPT_ATTRIBUTES);
}

static int end_stamp(struct stamper *stamper, const struct item *item, int fd)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, item->time };
    int status = set_attributes(stamper, item, fd, UNKEPT_ACLS);
    return status == 0 && futimens(fd, times) < 0 ? -errno : status;
}

/* In one step, this sets the permission bits and ends an ACL. It leaves the other bits alone. */
static int set_bare_acl(int fd, mode_t mode)
{
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[3];
    } acl = { { htole32(POSIX_ACL_XATTR_VERSION) },
              { { htole16(ACL_USER_OBJ), htole16(mode >> 6 & 7), 0 },
                { htole16(ACL_GROUP_OBJ), htole16(mode >> 3 & 7), 0 },
                { htole16(ACL_OTHER), htole16(mode & 7), 0 } } };
    return fsetxattr(fd, ACCESS_ACL, &acl, sizeof(acl), 0) < 0 ? -errno : 0;
}

int stamp_file(struct stamper *stamper, const struct item *item, int fd, bool may_have_acl)
{
    int status = begin_stamp(stamper, item, fd);
    if (status < 0)
        return status;
    /* The mode would let in those whom an inherited ACL names. */
    if (may_have_acl && fremovexattr(fd, ACCESS_ACL) < 0 && errno != ENODATA && errno != ENOTSUP)
        return -errno;
    return fchmod(fd, item->mode & item->allowed & ACCESSPERMS) < 0 ? -errno
                                                                    : end_stamp(stamper, item, fd);
}

int stamp_link(struct stamper *stamper, const struct item *item, int folder, const char *name)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, item->time };
    int status = set_owner(stamper, item, folder, name);
    return status == 0 && utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : status;
}

/* systemd's RestrictSUIDSGID refuses a mode with a set-id bit, even one that the folder has. */
static int change_mode(int fd, mode_t old, mode_t mode)
{
    if (fchmod(fd, mode) == 0)
        return 0;
    if (errno != EPERM || (mode & (S_ISUID | S_ISGID)) == 0)
        return -errno;
    if ((old & S_ISGID) != 0 && ((old ^ mode) & S_ISVTX) == 0 && set_bare_acl(fd, mode) == 0)
        return 0;
    return fchmod(fd, mode & ~(mode_t)(S_ISUID | S_ISGID)) < 0 ? -errno : 0;
}

bool stamp_open_up(int folder)
{
    struct stat status;
    return fstat(folder, &status) == 0 &&
           change_mode(folder, status.st_mode, (status.st_mode & ALLPERMS) | S_IRWXU) == 0;
}

static bool has_attribute(int fd, const char *name)
{
    return fgetxattr(fd, name, NULL, 0) > 0;
}

/* For one who is not in the folder's group, any change of the mode clears the setgid bit. */
static int set_folder_mode(int fd, mode_t old, mode_t mode)
{
    bool has_attributes = flistxattr(fd, NULL, 0) > 0;
    int status = 0;
    if (has_attributes && has_attribute(fd, DEFAULT_ACL) && fremovexattr(fd, DEFAULT_ACL) < 0 &&
        errno != ENODATA)
        return -errno;
    if (has_attributes && has_attribute(fd, ACCESS_ACL))
        status = old != mode                                            ? set_bare_acl(fd, mode)
                 : fremovexattr(fd, ACCESS_ACL) < 0 && errno != ENODATA ? -errno
                                                                        : 0;
    return status < 0 || old == mode ? status : change_mode(fd, old, mode);
}

int stamp_folder(struct stamper *stamper, const struct item *item, int fd)
{
    struct stat now;
    if (fstat(fd, &now) < 0)
        return -errno;
    /* The setgid bit that it has inherited stays, so that its group is handed on. */
    mode_t mode = (item->mode & item->allowed & ALLPERMS) | (now.st_mode & S_ISGID);
    int status = begin_stamp(stamper, item, fd);
    if (status == 0)
        status = set_folder_mode(fd, now.st_mode & ALLPERMS, mode);
    if (status == 0)
        status = end_stamp(stamper, item, fd);
    if ((status == -EPERM || status == -EACCES) && now.st_uid != geteuid()) {
        stamp_say_unkept(stamper, UNKEPT_OTHERS_FOLDERS, item, "only the owner may set them");
        return 0;
    }
    if (status == 0 && (mode & S_ISGID) != 0 && fstat(fd, &now) == 0 &&
        (now.st_mode & S_ISGID) == 0)
        stamp_say_unkept(stamper, UNKEPT_SETGID, item,
                         "this user is not in their group, or RestrictSUIDSGID is in force");
    return status;
}
