#include "payload/dataset/extraction.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "payload/dataset/ranges.h"

void extraction_init(struct extraction *extraction)
{
    list_init(&extraction->finished);
    extraction->fd = -1;
}

void extraction_destroy(struct extraction *extraction)
{
    LIST_EACH(item, &extraction->finished, struct item, node)
        free(item);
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
    const struct dock_name name = dock_name_of(extraction->item);
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, extraction->item->time };
    int dock = extraction->dock->fd;
    return symlinkat(extraction->header.link, dock, name.text) < 0 ||
                   utimensat(dock, name.text, times, AT_SYMLINK_NOFOLLOW) < 0
               ? -errno
               : 0;
}

/* Returns a descriptor or -errno. */
static int open_file(const struct extraction *extraction, bool creates)
{
    const struct item *item = extraction->item;
    const struct dock_name name = dock_name_of(item);
    if (item->range.count > 0)
        return range_open(extraction->tree, item, creates);
    if (!creates)
        fchmodat(extraction->dock->fd, name.text, 0600, 0);
    int fd = openat(extraction->dock->fd, name.text,
                    O_WRONLY | O_NOFOLLOW | O_CLOEXEC | (creates ? O_CREAT | O_EXCL : 0), 0600);
    return fd < 0 ? -errno : fd;
}

/* A receiver may have been killed between putting a file in place and noting that. */
static int begin_file(struct extraction *extraction, bool is_new)
{
    const struct item *item = extraction->item;
    bool may_be_gone =
        !is_new || (item->range.count > 0 &&
                    faccessat(extraction->dock->fd, range_file_name(item).text, F_OK, 0) == 0);
    int fd = open_file(extraction, !may_be_gone);
    extraction->is_in_place = may_be_gone && fd == -ENOENT && tree_has_file(extraction->tree, item);
    if (extraction->is_in_place)
        return 0;
    if (fd == -ENOENT && may_be_gone && is_new)
        fd = open_file(extraction, true);
    extraction->fd = fd < 0 ? -1 : fd;
    return fd < 0 ? fd : 0;
}

static int rename_item(struct extraction *extraction, struct error *err)
{
    const char *name = extraction->only_name;
    if (!S_ISREG(extraction->item->mode) || extraction->item->number != extraction->header.bytes)
        return error_set(err, -ERROR_CONFLICT,
                         "the stream holds more than one file; make receiver.output a folder");
    extraction->item = reallocate(extraction->item, 1, sizeof(struct item) + strlen(name) + 1);
    memcpy(extraction->item->path, name, strlen(name) + 1);
    return 0;
}

static int begin_item(struct extraction *extraction, bool is_new, struct error *err)
{
    if (header_parse(&extraction->header, &extraction->item, err) < 0)
        return error_code(err);
    extraction->item->number = extraction->offset - extraction->data_bytes;
    extraction->is_after_end = extraction->is_in_place = false;
    if (extraction->only_name != NULL && rename_item(extraction, err) < 0)
        return error_code(err);
    mode_t mode = extraction->item->mode;
    int status = S_ISREG(mode)   ? begin_file(extraction, is_new)
                 : S_ISLNK(mode) ? make_link(extraction)
                                 : 0;
    return status == 0 ? 0 : fail(extraction, status, err);
}

static int finish_item(struct extraction *extraction, struct error *err)
{
    struct item *item = extraction->item;
    int status =
        extraction->fd >= 0 && item->range.count == 0 ? item_stamp(item, extraction->fd) : 0;
    if (extraction->fd >= 0 && item->range.count > 0 &&
        mknodat(extraction->dock->fd, range_file_name(item).text, S_IFREG | 0600, 0) < 0 &&
        errno != EEXIST)
        status = -errno;
    if (extraction->fd >= 0 && close(extraction->fd) < 0)
        status = -errno;
    extraction->fd = -1;
    if (status < 0)
        return fail(extraction, status, err);
    if (extraction->is_in_place) {
        free(item);
    } else {
        list_append(&extraction->finished, &item->node);
        extraction->finished_count++;
    }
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
    const struct item *item = extraction->item;
    uint64_t done = extraction->data_bytes;
    bool is_padding = done >= item->bytes;
    int64_t taken = (int64_t)min_u64(
        bytes, (is_padding ? align_up(item->bytes, TAR_BLOCK_BYTES) : item->bytes) - done);
    if (item->range.count > 0)
        done += range_offset(item->range.index, item->range.count, item->file_bytes);
    if (!is_padding && extraction->fd >= 0 &&
        (taken = pwrite(extraction->fd, data, (size_t)taken, (off_t)done)) < 0)
        return fail(extraction, -errno, err);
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
    struct checkpoint *checkpoint = allocate(1, sizeof(*checkpoint) + header->bytes);
    *checkpoint = (struct checkpoint){ CHECKPOINT_MAGIC, mark, header->bytes,
                                       extraction->data_bytes, extraction->is_after_end };
    memcpy(checkpoint->header, header->data, header->bytes);
    return checkpoint;
}

int extraction_restore(struct extraction *extraction, const struct checkpoint *checkpoint,
                       struct error *err)
{
    struct header *header = &extraction->header;
    header->bytes = checkpoint->header_bytes;
    memcpy(header->data, checkpoint->header, header->bytes);
    extraction->offset = checkpoint->mark.offset;
    extraction->data_bytes = checkpoint->data_bytes;
    extraction->is_after_end = checkpoint->is_after_end != 0;
    return header_missing(header) == 0 ? begin_item(extraction, false, err) : 0;
}
