#include "payload/dataset/dock.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/checksum.h"
#include "payload/dataset/ranges.h"

#define DIGITS "0123456789"
#define STATE "state"
#define NEXT_STATE "state.new"

_Static_assert(sizeof(struct checkpoint) == 56, "changing this changes the disk format");

struct dock_name dock_name_of(const struct item *item)
{
    struct dock_name name;
    text_format(name.text, sizeof(name.text), "%" PRIu64, item->number);
    return name;
}

static int fail(const struct dock *dock, int code, struct error *err)
{
    return error_system(err, code, "cannot write %s/%s", dock->tree->path, dock->name);
}

int dock_open(struct dock *dock, const struct tree *tree, const struct conf *conf,
              struct error *err)
{
    dock->tree = tree;
    text_format(dock->name, sizeof(dock->name), PARTIAL_PREFIX "%s+%s", conf->pipeline.stream,
                conf->receiver.name);
    if ((mkdirat(tree->fd, dock->name, S_IRWXU) < 0 && errno != EEXIST) || fsync(tree->fd) < 0)
        return fail(dock, -errno, err);
    int fd = openat(tree->fd, dock->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return fail(dock, -errno, err);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        dock->fd = fd;
        return 0;
    }
    close(fd);
    return error_set(err, -ERROR_CONFLICT,
                     "another receiver of this name is writing this stream to %s; stop it first",
                     tree->path);
}

void dock_close(struct dock *dock)
{
    if (dock->fd < 0)
        return;
    if (unlinkat(dock->tree->fd, dock->name, AT_REMOVEDIR) == 0)
        fsync(dock->tree->fd);
    close(dock->fd);
}

/* Whose names start with one of `initials`. */
static int remove_files(const struct dock *dock, const char *initials, const char *kept,
                        struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandirat(dock->fd, ".", &entries, NULL, NULL);
    int status = count < 0 ? -errno : 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strchr(initials, name[0]) != NULL && strcmp(name, kept) != 0 &&
            unlinkat(dock->fd, name, 0) < 0)
            status = -errno;
        free(entries[i]);
    }
    free(entries);
    return status == 0 ? 0 : fail(dock, status, err);
}

int dock_clear(const struct dock *dock, const struct item *kept, bool keeps_state,
               struct error *err)
{
    if (!keeps_state && ((unlinkat(dock->fd, STATE, 0) < 0 && errno != ENOENT) ||
                         (unlinkat(dock->fd, DOCK_PLACED, 0) < 0 && errno != ENOENT)))
        return fail(dock, -errno, err);
    return remove_files(dock, DIGITS, kept != NULL ? dock_name_of(kept).text : "", err);
}

int dock_remove(struct dock *dock, struct error *err)
{
    if (remove_files(dock, DIGITS STATE DOCK_PLACED RANGE_PREFIX, "", err) < 0)
        return error_code(err);
    if (unlinkat(dock->tree->fd, dock->name, AT_REMOVEDIR) < 0 || fsync(dock->tree->fd) < 0)
        return fail(dock, -errno, err);
    close(dock->fd);
    dock->fd = -1;
    return 0;
}

struct checkpoint *dock_load(const struct dock *dock)
{
    uint32_t checksum = 0;
    const size_t capacity = sizeof(struct checkpoint) + HEADER_BYTES_MAX + sizeof(checksum);
    struct checkpoint *checkpoint = allocate(1, capacity);
    int fd = openat(dock->fd, STATE, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : read(fd, checkpoint, capacity);
    size_t bytes = sizeof(*checkpoint) + min_u64(checkpoint->header_bytes, HEADER_BYTES_MAX);
    if (fd >= 0)
        close(fd);
    memcpy(&checksum, (uint8_t *)checkpoint + bytes, sizeof(checksum));
    if (got == (ssize_t)(bytes + sizeof(checksum)) && checkpoint->magic == CHECKPOINT_MAGIC &&
        checkpoint->header_bytes <= HEADER_BYTES_MAX &&
        checksum == checksum_extend(0, checkpoint, bytes))
        return checkpoint;
    free(checkpoint);
    return NULL;
}

int dock_save(const struct dock *dock, const struct checkpoint *checkpoint, struct error *err)
{
    size_t bytes = sizeof(*checkpoint) + checkpoint->header_bytes;
    uint32_t checksum = checksum_extend(0, checkpoint, bytes);
    const struct iovec parts[] = { { (void *)checkpoint, bytes }, { &checksum, sizeof(checksum) } };
    int fd =
        openat(dock->fd, NEXT_STATE, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(dock, -errno, err);
    errno = ENOSPC; /* for a short write */
    int status = writev(fd, parts, COUNT_OF(parts)) != (ssize_t)(bytes + sizeof(checksum)) ||
                         fsync(fd) < 0 || fsync(dock->fd) < 0 ||
                         renameat(dock->fd, NEXT_STATE, dock->fd, STATE) < 0 || fsync(dock->fd) < 0
                     ? -errno
                     : 0;
    close(fd);
    return status == 0 ? 0 : fail(dock, status, err);
}
