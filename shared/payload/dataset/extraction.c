#include "payload/dataset/extraction.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/diag.h"
#include "payload/dataset/holes.h"
#include "payload/dataset/notes.h"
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
        item_free(item);
    }
    list_init(items);
}

void extraction_destroy(struct extraction *extraction)
{
    extraction_free_items(&extraction->finished);
    if (extraction->fd >= 0)
        close(extraction->fd);
    item_free(extraction->item);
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
    const char *target = extraction->header.link;
    int staging = extraction->staging->fd;
    extraction->item->checksum = checksum_extend(0, target, strlen(target));
    return symlinkat(target, staging, name.text) < 0
               ? -errno
               : stamp_link(&extraction->tree->stamper, extraction->item, staging, name.text);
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

/* The part of the item, up to its next hole, that its next bytes go to. Some must be left. */
static struct span next_span(struct extraction *extraction, uint64_t done)
{
    const struct item *item = extraction->item;
    if (item->runs == NULL)
        return (struct span){ done, item->bytes };
    const struct span *run = &item->runs[extraction->run];
    for (; done >= extraction->run_start + (run->end - run->first); run++, extraction->run++)
        extraction->run_start += run->end - run->first;
    return (struct span){ run->first + (done - extraction->run_start), run->end };
}

/* To go on in a file that was cut would leave a hole. */
static int check_length(struct extraction *extraction)
{
    uint64_t done = min_u64(extraction->data_bytes, extraction->item->stored_bytes);
    return done > 0 && lseek(extraction->fd, 0, SEEK_END) <=
                           (off_t)next_span(extraction, done - 1).first
               ? -ENODATA
               : 0;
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
    item->is_summed = is_new && item->range.count == 0 && item->runs == NULL;
    if (item->is_in_place)
        return item->range.count == 0 ? take_kept_time(item, extraction->tree->fd, item->path) : 0;
    if (fd == -ENOENT && may_be_gone && is_new)
        fd = open_file(extraction, true);
    extraction->fd = fd < 0 ? -1 : fd;
    if (fd < 0)
        return fd;
    if (item->range.count > 0)
        return range_prepare(fd, item, is_new);
    return is_new ? 0 : check_length(extraction);
}

static int rename_item(struct extraction *extraction, struct error *err)
{
    const char *name = extraction->only_name;
    if (!S_ISREG(extraction->item->mode) ||
        (extraction->item->number != extraction->header.bytes && extraction->anew_count == 0))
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
    extraction->item->is_resent = extraction->anew_count > 0;
    extraction->run = extraction->run_start = 0;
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

static int complete_file(struct extraction *extraction)
{
    struct item *item = extraction->item;
    int fd = extraction->fd;
    if (item->runs != NULL && ftruncate(fd, (off_t)item->bytes) < 0)
        return -errno;
    int status =
        stamp_file(&extraction->tree->stamper, item, fd, extraction->staging->has_default_acl);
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
    int status = item->range.count == 0 ? complete_file(extraction) : note_range(extraction);
    if (status < 0)
        return status;
    bool is_held = extraction->finished_count < UNSYNCED_FILES_MAX;
    if (!is_held && !extraction->tree->can_sync_all && fsync(fd) < 0)
        return -errno;
    extraction->fd = -1;
    item->fd = is_held ? fd : -1;
    return !is_held && close(fd) < 0 ? -errno : 0;
}

static void hand_over(struct extraction *extraction)
{
    list_append(&extraction->finished, &extraction->item->node);
    extraction->finished_count++;
    extraction->item = NULL;
    extraction->header.bytes = extraction->data_bytes = 0;
}

static int finish_item(struct extraction *extraction, struct error *err)
{
    int status = extraction->fd >= 0 ? finish_file(extraction) : 0;
    if (status < 0)
        return fail(extraction, status, err);
    hand_over(extraction);
    return 0;
}

static void drop_item(struct extraction *extraction)
{
    if (extraction->fd >= 0)
        close(extraction->fd);
    extraction->fd = -1;
    extraction->item->is_dropped = true;
    hand_over(extraction);
}

void extraction_start_anew(struct extraction *extraction)
{
    if (extraction->item != NULL)
        drop_item(extraction);
    extraction->header.bytes = 0;
    extraction->lacks_entries = extraction->is_after_end = false;
    extraction->anew_count += extraction->anew_count < ANEW_COUNT_MAX;
    diag_info("%s: the dataset is sent anew, which makes up for the gap before it",
              extraction->tree->path);
}

static int take_header(struct extraction *extraction, struct error *err)
{
    struct header *header = &extraction->header;
    const char *note = header_note(header);
    int length = 0;
    /* Its first byte has made a file be dropped. */
    if (note == NULL && header->data[0] == NOTE_WITHDRAWN[0] && extraction->has_items)
        return error_set(err, -EBADMSG,
                         "\"%.100s\" in the archive would lie outside the output; to keep the "
                         "archive as it is, make receiver.output a file",
                         (const char *)header->data);
    if (note == NULL && !header_is_blank(header))
        return begin_item(extraction, true, err);
    if (note != NULL && strcmp(note, NOTE_ANEW) != 0) {
        const char *text = header_note_text(header, &length);
        diag_warning("its sender has left out: %.*s", length, text);
        extraction->lacks_entries = true;
    }
    extraction->is_after_end = note == NULL;
    header->bytes = 0;
    return 0;
}

/* Each of these two returns how much it has taken, or -errno. */
static int64_t add_to_header(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                             struct error *err)
{
    struct header *header = &extraction->header;
    uint64_t missing = header_missing(header);
    if (missing > HEADER_BYTES_MAX - header->bytes)
        return error_set(err, -EBADMSG,
                         "the stream is no dataset, or has a header above %d KiB; make "
                         "receiver.output a file",
                         (int)(HEADER_BYTES_MAX / KIB));
    bytes = min_u64(bytes, missing);
    memcpy(header->data + header->bytes, data, bytes);
    header->bytes += bytes;
    extraction->offset += bytes;
    if (bytes < missing || header_missing(header) > 0)
        return (int64_t)bytes;
    return take_header(extraction, err) < 0 ? error_code(err) : (int64_t)bytes;
}

/* A file is always as long as what it has been given, by which a restart knows it to be whole. */
static int write_data(struct extraction *extraction, const uint8_t *data, struct span span)
{
    const struct item *item = extraction->item;
    const struct share range = item->range;
    uint64_t start = range.count > 0 ? range_offset(range.index, range.count, item->file_bytes) : 0;
    int status = holes_write(extraction->fd, data, span.end - span.first, start + span.first);
    if (status > 0 && range.count == 0 && ftruncate(extraction->fd, (off_t)span.end) < 0)
        return -errno;
    return status;
}

static int64_t add_to_data(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                           struct error *err)
{
    struct item *item = extraction->item;
    uint64_t done = extraction->data_bytes;
    if (done >= item->stored_bytes) {
        bytes = min_u64(bytes, align_up(item->stored_bytes, TAR_BLOCK_BYTES) - done);
    } else {
        struct span span = next_span(extraction, done);
        bytes = min_u64(bytes, span.end - span.first);
        span.end = span.first + bytes;
        int status = extraction->fd >= 0 ? write_data(extraction, data, span) : 0;
        if (status < 0)
            return fail(extraction, status, err);
        if (item->is_summed)
            item->checksum = checksum_extend(item->checksum, data, bytes);
    }
    extraction->data_bytes += bytes;
    extraction->offset += bytes;
    return (int64_t)bytes;
}

static bool has_all_data(const struct extraction *extraction)
{
    return extraction->item != NULL &&
           extraction->data_bytes == align_up(extraction->item->stored_bytes, TAR_BLOCK_BYTES);
}

/* A file is finished only by the byte after it, which may take it back. */
int extraction_add(struct extraction *extraction, const uint8_t *data, uint64_t bytes,
                   struct error *err)
{
    for (const uint8_t *end = data + bytes; data < end;) {
        if (has_all_data(extraction) && data[0] == NOTE_WITHDRAWN[0])
            drop_item(extraction);
        if (has_all_data(extraction) && finish_item(extraction, err) < 0)
            return error_code(err);
        int64_t taken = (extraction->item == NULL ? add_to_header : add_to_data)(
            extraction, data, (uint64_t)(end - data), err);
        if (taken < 0 || (has_all_data(extraction) && !S_ISREG(extraction->item->mode) &&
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
                                       extraction->lacks_entries,
                                       extraction->anew_count & ANEW_COUNT_MAX,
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
    extraction->lacks_entries = checkpoint->lacks_entries != 0;
    extraction->anew_count = checkpoint->anew_count;
    return header_missing(header) == 0 ? begin_item(extraction, false, err) : 0;
}
