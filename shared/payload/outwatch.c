#include "payload/outwatch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/diag.h"
#include "base/file.h"
#include "base/units.h"
#include "reactor/workers.h"

#define AGAIN "receive it again with receiver.from = start"

/* Returns whether there were any. */
static bool take_events(const struct outwatch *watch)
{
    char events[4096];
    bool has_any = false;
    while (read(watch->inotify_fd, events, sizeof(events)) > 0)
        has_any = true;
    return has_any;
}

int outwatch_begin(struct outwatch *watch, int fd, const char *name, bool is_own, struct error *err)
{
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || fcntl(fd, F_SETFL, flags | O_APPEND) < 0 || fstat(fd, &status) < 0)
        return error_system(err, -errno, "cannot write %s", name);
    if (watch->inotify_fd < 0)
        watch->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    else
        inotify_rm_watch(watch->inotify_fd, watch->inotify_watch);
    take_events(watch);
    watch->inotify_watch =
        inotify_add_watch(watch->inotify_fd, file_path_of(fd).text, IN_OPEN | IN_CLOSE_WRITE);
    watch->fd = fd;
    watch->name = name;
    watch->is_own = is_own;
    watch->is_linked = status.st_nlink > 0;
    watch->flags = flags;
    watch->file_bytes = (uint64_t)status.st_size;
    return 0;
}

void outwatch_destroy(struct outwatch *watch)
{
    if (watch->fd >= 0)
        fcntl(watch->fd, F_SETFL, watch->flags);
    if (watch->inotify_fd >= 0)
        close(watch->inotify_fd);
}

static int check_size(const struct outwatch *watch, off_t found, struct error *err)
{
    if (found < 0)
        return error_system(err, -errno, "cannot examine %s", watch->name);
    if ((uint64_t)found == watch->file_bytes ||
        ((uint64_t)found > watch->file_bytes && !watch->is_own))
        return 0;
    return error_set(err, -ESTALE,
                     "%s was %s while it was being written: it has %" PRIu64
                     " bytes, and not %" PRIu64 "; " AGAIN,
                     watch->name, (uint64_t)found < watch->file_bytes ? "cut short" : "added to",
                     (uint64_t)found, watch->file_bytes);
}

/* An append leaves the offset at the file's end. Asking for that costs nothing, even on NFS. */
int outwatch_count(struct outwatch *watch, uint64_t bytes, struct error *err)
{
    watch->file_bytes += bytes;
    return watch->fd < 0 ? 0 : check_size(watch, lseek(watch->fd, 0, SEEK_CUR), err);
}

/* It asks for no size or time, for which NFS would first write everything back. */
int outwatch_check_path(const struct outwatch *watch, struct error *err)
{
    struct statx held;
    struct statx named;
    if (watch->fd < 0 || !watch->is_linked)
        return 0;
    if (statx(watch->fd, "", AT_EMPTY_PATH, STATX_INO | STATX_NLINK, &held) == 0 &&
        held.stx_nlink > 0 &&
        (!watch->is_own ||
         (statx(AT_FDCWD, watch->name, 0, STATX_INO, &named) == 0 &&
          named.stx_ino == held.stx_ino && named.stx_dev_major == held.stx_dev_major &&
          named.stx_dev_minor == held.stx_dev_minor)))
        return 0;
    return error_set(err, -ESTALE,
                     "%s was removed, moved or replaced while it was being written; put it back "
                     "and start the receiver again, or " AGAIN,
                     watch->name);
}

int outwatch_read_back(int fd, uint64_t offset, uint64_t bytes, uint32_t *checksum)
{
    uint8_t piece[128 * KIB];
    int status = 0;
    *checksum = 0;
    for (uint64_t at = 0; at < bytes && status == 0;) {
        ssize_t got = pread(fd, piece, min_u64(sizeof(piece), bytes - at), (off_t)(offset + at));
        status = workers_interrupted() ? -ECANCELED : got < 0 ? -errno : got == 0 ? -ENODATA : 0;
        at += status == 0 ? (uint64_t)got : 0;
        *checksum = checksum_extend(*checksum, piece, status == 0 ? (uint64_t)got : 0);
    }
    return status;
}

static int check_contents(const struct outwatch *watch, uint64_t bytes, uint32_t checksum,
                          struct error *err)
{
    uint32_t found = 0;
    if (bytes >= GIB)
        diag_info("checking %s of %s, which another process may have changed",
                  format_size(bytes).text, watch->name);
    /* Standard output is open for writing only. */
    int fd = watch->is_own ? watch->fd : open(file_path_of(watch->fd).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    int status = outwatch_read_back(fd, watch->file_bytes - bytes, bytes, &found);
    if (!watch->is_own)
        close(fd);
    if (status < 0)
        return error_system(err, status, "cannot read %s", watch->name);
    return found == checksum
               ? 0
               : error_set(err, -ESTALE, "%s was changed while it was being written; " AGAIN,
                           watch->name);
}

int outwatch_check(struct outwatch *watch, uint64_t bytes, uint32_t checksum, struct error *err)
{
    if (watch->fd < 0)
        return 0;
    off_t found = lseek(watch->fd, 0, SEEK_END);
    if (outwatch_check_path(watch, err) < 0 || check_size(watch, found, err) < 0)
        return error_code(err);
    /* Where others have appended too, as with 2>&1, nothing says which bytes are the stream's. */
    bool is_alone = (uint64_t)found == watch->file_bytes;
    bool was_opened = watch->inotify_watch < 0 || take_events(watch);
    return is_alone && was_opened ? check_contents(watch, bytes, checksum, err) : 0;
}
