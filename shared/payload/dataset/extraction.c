#include "payload/dataset/extraction.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "payload/dataset/ranges.h"

void extraction_init(struct extraction *extraction)
{
    list_init(&extraction->finished);
    extraction->fd = -1;
}

void extraction_free_items(struct list *items)
{
    LIST_EACH(item, items, struct item, node) {
        if (item->fd >= 0)
            close(item->fd);
        free(item);
    }
    list_init(items);
}

void extraction_destroy(struct extraction *extraction)
{
    extraction_free_items(&extraction->finished);
    if (extraction->fd >= 0)
        close(extraction->fd);
    free(extraction->item);
    header_destroy(&extraction->header);
}

static int fail(const struct extraction *extraction, int code, struct error *err)
{
    return error_system(err, code, "cannot write %s/%s", extraction->tree->path,
                        extraction->item->path);
}

static int make_link(struct extraction *extraction)
{
    const struct staged_name name = staged_name_of(extraction->item);
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, extraction->item->time };
    const char *target = extraction->header.link;
    int staging = extraction->staging->fd;
    extraction->item->checksum = checksum_extend(0, target, strlen(target));
    return symlinkat(target, staging, name.text) < 0 ||
                   utimensat(staging, name.text, times, AT_SYMLINK_NOFOLLOW) < 0
               ? -errno
               : 0;
}

/* Returns a descriptor or -errno. */
static int open_file(const struct extraction *extraction, bool creates)
{
    const struct item *item = extraction->item;
    const struct staged_name name = staged_name_of(item);
    if (item->range.count > 0)
        return range_open(extraction->tree, item, creates);
    if (!creates)
        fchmodat(extraction->staging->fd, name.text, 0600, 0);
    int fd = openat(extraction->staging->fd, name.text,
                    O_WRONLY | O_NOFOLLOW | O_CLOEXEC | (creates ? O_CREAT | O_EXCL : 0), 0600);
    return fd < 0 ? -errno : fd;
}

/* A file system may keep a coarser time than it was given. */
static int take_kept_time(struct item *item, int fd, const char *path)
{
    struct stat status;
    if (fstatat(fd, path, &status, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    item->time = status.st_mtim;
    return 0;
}

/* A receiver may have been killed between putting a file in place and noting that. */
static int begin_file(struct extraction *extraction, bool is_new)
{
    struct item *item = extraction->item;
    bool may_be_gone =
        !is_new || (item->range.count > 0 &&
                    faccessat(extraction->staging->fd, range_file_name(item).text, F_OK, 0) == 0);
    int fd = open_file(extraction, !may_be_gone);
    item->is_in_place = may_be_gone && fd == -ENOENT && tree_has_file(extraction->tree, item);
    item->is_summed = is_new && item->range.count == 0;
    if (item->is_in_place)
        return item->range.count == 0 ? take_kept_time(item, extraction->tree->fd, item->path) : 0;
    if (fd == -ENOENT && may_be_gone && is_new)
        fd = open_file(extraction, true);
    extraction->fd = fd < 0 ? -1 : fd;
    if (fd < 0 || is_new || item->range.count > 0)
        return fd < 0 ? fd : 0;
    /* To go on in a file that was cut would leave a hole. */
    return lseek(fd, 0, SEEK_END) < (off_t)min_u64(extraction->data_bytes, item->bytes) ? -ENODATA
                                                                                        : 0;
}

static int rename_item(struct extraction *extraction, struct error *err)
{
    const char *name = extraction->only_name;
    if (!S_ISREG(extraction->item->mode) || extraction->item->number != extraction->header.bytes)
        return error_set(err, -ERROR_CONFLICT,
                         "the stream holds more than one file; make receiver.output a folder");
    struct item *renamed = realloc(extraction->item, sizeof(struct item) + strlen(name) + 1);
    if (renamed == NULL)
        return error_no_memory(err);
    extraction->item = renamed;
    memcpy(extraction->item->path, name, strlen(name) + 1);
    return 0;
}

static int begin_item(struct extraction *extraction, bool is_new, struct error *err)
{
    if (header_parse(&extraction->header, &extraction->item, err) < 0)
        return error_code(err);
    extraction->item->number = extraction->offset - extraction->data_bytes;
    extraction->item->allowed = extraction->allowed;
    extraction->item->fd = -1;
    extraction->has_items |= extraction->item->path[0] != '\0';
    extraction->is_after_end = false;
    if (extraction->only_name != NULL && rename_item(extraction, err) < 0)
        return error_code(err);
    mode_t mode = extraction->item->mode;
    int status = S_ISREG(mode)   ? begin_file(extraction, is_new)
                 : S_ISLNK(mode) ? make_link(extraction)
                                 : 0;
    return status == 0 ? 0 : fail(extraction, status, err);
}

static int stamp_file(struct item *item, int fd)
{
    int status = item_stamp(item, fd);
    return status < 0 ? status : take_kept_time(item, fd, "");
}

static int note_range(const struct extraction *extraction)
{
    const struct range_name name = range_file_name(extraction->item);
    return mknodat(extraction->staging->fd, name.text, S_IFREG | 0600, 0) < 0 && errno != EEXIST
               ? -errno
               : 0;
}

static int finish_file(struct extraction *extraction)
{
    struct item *item = extraction->item;
    int fd = extraction->fd;
    int status = item->range.count == 0 ? stamp_file(item, fd) : note_range(extraction);
    if (status < 0)
        return status;
    bool is_held = extraction->finished_count < UNSYNCED_FILES_MAX;
    if (!is_held && !extraction->tree->can_sync_all && fsync(fd) < 0)
        return -errno;
    extraction->fd = -1;
    item->fd = is_held ? fd : -1;
    return !is_held && close(fd) < 0 ? -errno : 0;
}

static int finish_item(struct extraction *extraction, struct error *err)
{
    int status = extraction->fd >= 0 ? finish_file(extraction) : 0;
    if (status < 0)
        return fail(extraction, status, err);
    list_append(&extraction->finished, &extraction->item->node);
    extraction->finished_count++;
    extraction->item = NULL;
    extraction->header.bytes = extraction->data_bytes = 0;
    return 0;
}

/* Each of these two returns how much it has taken, or -errno. */
static int64_t add_to_header(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                             struct error *err)
{
    struct header *header = &extraction->header;
    if (header_missing(header) > HEADER_BYTES_MAX - header->bytes)
        return error_set(err, -EBADMSG,
                         "the stream is no dataset, or has a header above %d KiB; make "
                         "receiver.output a file",
                         (int)(HEADER_BYTES_MAX / KIB));
    bytes = min_u64(bytes, header_missing(header));
    memcpy(header->data + header->bytes, data, bytes);
    header->bytes += bytes;
    extraction->offset += bytes;
    if (header_missing(header) > 0)
        return (int64_t)bytes;
    if (!header_is_blank(header))
        return begin_item(extraction, true, err) < 0 ? error_code(err) : (int64_t)bytes;
    header->bytes = 0;
    extraction->is_after_end = true;
    return (int64_t)bytes;
}

static int64_t add_to_data(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                           struct error *err)
{
    struct item *item = extraction->item;
    uint64_t done = extraction->data_bytes;
    bool is_padding = done >= item->bytes;
    int64_t taken = (int64_t)min_u64(
        bytes, (is_padding ? align_up(item->bytes, TAR_BLOCK_BYTES) : item->bytes) - done);
    if (item->range.count > 0)
        done += range_offset(item->range.index, item->range.count, item->file_bytes);
    if (!is_padding && extraction->fd >= 0 &&
        (taken = pwrite(extraction->fd, data, (size_t)taken, (off_t)done)) < 0)
        return fail(extraction, -errno, err);
    if (!is_padding && item->is_summed)
        item->checksum = checksum_extend(item->checksum, data, (uint64_t)taken);
    extraction->data_bytes += (uint64_t)taken;
    extraction->offset += (uint64_t)taken;
    return taken;
}

int extraction_add(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                   struct error *err)
{
    for (const uint8_t *end = data + bytes; data < end;) {
        int64_t taken = (extraction->item == NULL ? add_to_header : add_to_data)(
            extraction, data, (uint64_t)(end - data), err);
        if (taken < 0 ||
            (extraction->item != NULL &&
             extraction->data_bytes == align_up(extraction->item->bytes, TAR_BLOCK_BYTES) &&
             finish_item(extraction, err) < 0))
            return error_code(err);
        data += taken;
    }
    return 0;
}

bool extraction_is_whole(const struct extraction *extraction)
{
    return extraction->is_after_end && extraction->header.bytes == 0;
}

struct checkpoint *extraction_save(const struct extraction *extraction, struct mark mark)
{
    const struct header *header = &extraction->header;
    struct checkpoint *checkpoint = calloc(1, sizeof(*checkpoint) + header->bytes);
    if (checkpoint == NULL)
        return NULL;
    *checkpoint = (struct checkpoint){ CHECKPOINT_MAGIC,
                                       mark,
                                       header->bytes,
                                       extraction->data_bytes,
                                       extraction->is_after_end,
                                       (mark.offset - extraction->offset) & (UINT64_MAX >> 8) };
    memcpy(checkpoint->header, header->data, header->bytes);
    return checkpoint;
}

int extraction_restore(struct extraction *extraction, const struct checkpoint *checkpoint,
                       struct error *err)
{
    struct header *header = &extraction->header;
    header->bytes = checkpoint->header_bytes;
    memcpy(header->data, checkpoint->header, header->bytes);
    extraction->offset = checkpoint->mark.offset - checkpoint->envelope_bytes;
    extraction->data_bytes = checkpoint->data_bytes;
    extraction->is_after_end = checkpoint->is_after_end != 0;
    return header_missing(header) == 0 ? begin_item(extraction, false, err) : 0;
}
