#include "payload/dataset/staging_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/file.h"
#include "payload/dataset/ranges.h"

#define DIGITS "0123456789"
#define STATE "state"
#define NEXT_STATE "state.new"

_Static_assert(sizeof(struct checkpoint) == 56, "changing this changes the disk format");

struct staged_name staged_name_of(const struct item *item)
{
    struct staged_name name;
    text_format(name.text, sizeof(name.text), "%" PRIu64, item->number);
    return name;
}

static int fail(const struct staging_folder *staging, int code, struct error *err)
{
    return error_system(err, code, "cannot write %s/%s", staging->tree->path, staging->name);
}

int staging_folder_open(struct staging_folder *staging, const struct tree *tree,
                        const struct conf *conf, struct error *err)
{
    staging->tree = tree;
    text_format(staging->name, sizeof(staging->name), PARTIAL_PREFIX "%s+%s", conf->pipeline.stream,
                conf->receiver.name);
    if ((mkdirat(tree->fd, staging->name, S_IRWXU) < 0 && errno != EEXIST) || fsync(tree->fd) < 0)
        return fail(staging, -errno, err);
    int fd = openat(tree->fd, staging->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return fail(staging, -errno, err);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        staging->fd = fd;
        staging->has_default_acl = fgetxattr(fd, DEFAULT_ACL, NULL, 0) > 0;
        return 0;
    }
    close(fd);
    return error_set(err, -ERROR_CONFLICT,
                     "another receiver of this name is writing this stream to %s; stop it first",
                     tree->path);
}

void staging_folder_close(struct staging_folder *staging)
{
    if (staging->fd < 0)
        return;
    if (unlinkat(staging->tree->fd, staging->name, AT_REMOVEDIR) == 0)
        fsync(staging->tree->fd);
    close(staging->fd);
}

/* Whose names start with one of `initials`. */
static int remove_files(const struct staging_folder *staging, const char *initials,
                        const char *kept, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandirat(staging->fd, ".", &entries, NULL, NULL);
    int status = count < 0 ? -errno : 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strchr(initials, name[0]) != NULL && strcmp(name, kept) != 0 &&
            unlinkat(staging->fd, name, 0) < 0)
            status = -errno;
        free(entries[i]);
    }
    free(entries);
    return status == 0 ? 0 : fail(staging, status, err);
}

int staging_folder_clear(const struct staging_folder *staging, const struct item *kept,
                         bool keeps_state, struct error *err)
{
    if (!keeps_state && ((unlinkat(staging->fd, STATE, 0) < 0 && errno != ENOENT) ||
                         (unlinkat(staging->fd, PLACED_LIST_NAME, 0) < 0 && errno != ENOENT)))
        return fail(staging, -errno, err);
    return remove_files(staging, DIGITS, kept != NULL ? staged_name_of(kept).text : "", err);
}

void staging_folder_tidy(const struct staging_folder *staging, struct list *items)
{
    LIST_EACH(item, items, struct item, node)
        if (item->is_dropped || item->was_copied)
            unlinkat(staging->fd, staged_name_of(item).text, 0);
}

int staging_folder_remove(struct staging_folder *staging, struct error *err)
{
    if (remove_files(staging, DIGITS STATE PLACED_LIST_NAME RANGE_PREFIX, "", err) < 0)
        return error_code(err);
    if (unlinkat(staging->tree->fd, staging->name, AT_REMOVEDIR) < 0 ||
        fsync(staging->tree->fd) < 0)
        return fail(staging, -errno, err);
    close(staging->fd);
    staging->fd = -1;
    return 0;
}

int staging_folder_load(const struct staging_folder *staging, struct checkpoint **out,
                        struct error *err)
{
    uint32_t checksum = 0;
    const size_t capacity = sizeof(struct checkpoint) + HEADER_BYTES_MAX + sizeof(checksum);
    struct checkpoint *checkpoint = calloc(1, capacity);
    *out = NULL;
    if (checkpoint == NULL)
        return error_no_memory(err);
    int fd = openat(staging->fd, STATE, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : read(fd, checkpoint, capacity);
    size_t bytes = sizeof(*checkpoint) + min_u64(checkpoint->header_bytes, HEADER_BYTES_MAX);
    if (fd >= 0)
        close(fd);
    memcpy(&checksum, (uint8_t *)checkpoint + bytes, sizeof(checksum));
    if (got == (ssize_t)(bytes + sizeof(checksum)) && checkpoint->magic == CHECKPOINT_MAGIC &&
        checkpoint->header_bytes <= HEADER_BYTES_MAX &&
        checksum == checksum_extend(0, checkpoint, bytes))
        *out = checkpoint;
    else
        free(checkpoint);
    return 0;
}

int staging_folder_save(const struct staging_folder *staging, const struct checkpoint *checkpoint,
                        struct error *err)
{
    size_t bytes = sizeof(*checkpoint) + checkpoint->header_bytes;
    uint32_t checksum = checksum_extend(0, checkpoint, bytes);
    const struct iovec parts[] = { { (void *)checkpoint, bytes }, { &checksum, sizeof(checksum) } };
    int fd = openat(staging->fd, NEXT_STATE, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
                    0600);
    if (fd < 0)
        return fail(staging, -errno, err);
    errno = ENOSPC; /* for a short write */
    int status = writev(fd, parts, COUNT_OF(parts)) != (ssize_t)(bytes + sizeof(checksum)) ||
                         fsync(fd) < 0 || fsync(staging->fd) < 0 ||
                         renameat(staging->fd, NEXT_STATE, staging->fd, STATE) < 0 ||
                         fsync(staging->fd) < 0
                     ? -errno
                     : 0;
    close(fd);
    return status == 0 ? 0 : fail(staging, status, err);
}
