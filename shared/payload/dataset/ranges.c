#include "payload/dataset/ranges.h"

#include <dirent.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

static uint64_t hash_of_path(const struct item *item)
{
    return crc64_ecma_refl(0, (const uint8_t *)item->path, strlen(item->path));
}

static struct range_name folder_name(const struct item *item)
{
    struct range_name name;
    text_format(name.text, sizeof(name.text), PARTIAL_PREFIX "%016" PRIx64, hash_of_path(item));
    return name;
}

struct range_name range_file_name(const struct item *item)
{
    const uint64_t words[] = { item->file_bytes, clock_ns(item->time), item->range.count };
    struct range_name name;
    text_format(name.text, sizeof(name.text), RANGE_PREFIX "%016" PRIx64,
                crc64_ecma_refl(hash_of_path(item), (const uint8_t *)words, sizeof(words)));
    return name;
}

static struct range_name mark_name(const struct item *item, uint32_t index)
{
    struct range_name name = range_file_name(item);
    text_append(name.text, sizeof(name.text), ".%" PRIu32, index);
    return name;
}

static int open_folder(const struct tree *tree, const struct item *item)
{
    return openat(tree->fd, folder_name(item).text,
                  O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int range_open(const struct tree *tree, const struct item *item, bool creates)
{
    if (creates)
        mkdirat(tree->fd, folder_name(item).text, S_IRWXU);
    int folder = open_folder(tree, item);
    if (folder < 0)
        return -errno;
    /* One from an earlier attempt would let the file be shown while this range is rewritten. */
    unlinkat(folder, mark_name(item, item->range.index).text, 0);
    int fd = openat(folder, range_file_name(item).text,
                    O_WRONLY | O_NOFOLLOW | O_CLOEXEC | (creates ? O_CREAT : 0), 0600);
    int status = fd < 0 || fsync(folder) < 0 || fsync(tree->fd) < 0 ? -errno : fd;
    if (status < 0 && fd >= 0)
        close(fd);
    close(folder);
    return status;
}

/* Zeros are not written, so what an earlier attempt has left in the range must go. */
int range_prepare(int fd, const struct item *item, bool is_new)
{
    uint64_t offset = range_offset(item->range.index, item->range.count, item->file_bytes);
    if (lseek(fd, 0, SEEK_END) != (off_t)item->file_bytes &&
        ftruncate(fd, (off_t)item->file_bytes) < 0)
        return -errno;
    return is_new && item->bytes > 0 &&
                   fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                             (off_t)item->bytes) < 0 &&
                   errno != EOPNOTSUPP
               ? -errno
               : 0;
}

/* The marks go only after the file has been put in place, so they are looked for first. */
bool range_is_kept(const struct tree *tree, const struct item *item)
{
    int folder = open_folder(tree, item);
    bool is_waiting = folder >= 0 &&
                      faccessat(folder, mark_name(item, item->range.index).text, F_OK, 0) == 0 &&
                      faccessat(folder, range_file_name(item).text, F_OK, 0) == 0;
    if (folder >= 0)
        close(folder);
    return is_waiting || tree_has_file(tree, item);
}

void range_clean_up(const struct tree *tree, const struct item *item)
{
    int fd = open_folder(tree, item);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (folder == NULL)
        return;
    for (const struct dirent *entry = NULL; (entry = readdir(folder)) != NULL;)
        unlinkat(fd, entry->d_name, 0);
    closedir(folder);
    unlinkat(tree->fd, folder_name(item).text, AT_REMOVEDIR);
}

static int put_in_place(struct tree *tree, struct item *item, int folder, struct error *err)
{
    int fd = openat(folder, range_file_name(item).text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    int status = fd < 0 ? -errno : stamp_file(&tree->stamper, item, fd, true);
    if (status == 0 && fsync(fd) < 0)
        status = -errno;
    if (fd >= 0)
        close(fd);
    status = status < 0 ? error_system(err, status, "cannot write %s/%s", tree->path, item->path)
                        : tree_put_file(tree, item, folder, range_file_name(item).text, err);
    if (status < 0 && status != -ENOENT)
        return status;
    /* Until the file's new name lasts, the marks are all that vouches for the other ranges. */
    if (tree_sync(tree, err) < 0)
        return error_code(err);
    range_clean_up(tree, item);
    return status == 0;
}

int range_finish(struct tree *tree, struct item *item, struct error *err)
{
    int folder = open_folder(tree, item);
    if (folder < 0 ||
        (mknodat(folder, mark_name(item, item->range.index).text, S_IFREG | 0600, 0) < 0 &&
         errno != EEXIST) ||
        fsync(folder) < 0) {
        error_format_system(err, -errno, "cannot write %s/%s", tree->path, item->path);
        if (folder >= 0)
            close(folder);
        return err->code == -ENOENT && tree_has_file(tree, item) ? 0 : error_code(err);
    }
    uint32_t count = 0;
    while (count < item->range.count &&
           faccessat(folder, mark_name(item, count).text, F_OK, 0) == 0)
        count++;
    int status = count == item->range.count ? put_in_place(tree, item, folder, err) : 0;
    close(folder);
    return status;
}
