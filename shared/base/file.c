#include "base/file.h"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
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
    ssize_t bytes = fgetxattr(fd, "system.posix_acl_access", &acl, sizeof(acl));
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

/* A collector of files passes over the draft for its suffix. */
int draft_open(struct draft *draft, const char *target, struct error *err)
{
    draft->target = target;
    if (path_format(draft->path, err, "%s.%d.draft", target, getpid()) < 0)
        return error_code(err);
    unlink(draft->path); /* in a container, a process that was killed had the same id */
    draft->file = fopen(draft->path, "wxe");
    return draft->file != NULL
               ? 0
               : error_system(err, -errno, "cannot create a file beside %s", target);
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
