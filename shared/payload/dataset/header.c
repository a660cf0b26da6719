#include "payload/dataset/header.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>

#include "payload/dataset/attributes.h"
#include "payload/dataset/notes.h"

#define SIZE_AT 124
#define SIZE_DIGITS 12
#define TYPE_AT 156
#define EXTENSION_TYPES "xgLK"
#define HOLES_RECORD " GNU.sparse.major=1\n"

/* Reads a number from text that may have no end. It stays far from overflowing. */
static uint64_t number_at(const uint8_t *text, uint64_t room, int base)
{
    char digits[SIZE_DIGITS + 1] = "";
    memcpy(digits, text, min_u64(room, SIZE_DIGITS));
    return min_u64(strtoull(digits, NULL, base), GIB);
}

static uint64_t size_in(const uint8_t *block)
{
    return number_at(block + SIZE_AT, SIZE_DIGITS, 8);
}

/* Each record starts with its length. A mere search would also find these words in a name. */
static bool announces_holes(const uint8_t *records, uint64_t bytes)
{
    const size_t wanted = strlen(HOLES_RECORD);
    for (uint64_t at = 0, length = 0; at < bytes; at += length) {
        length = number_at(records + at, bytes - at, 10);
        if (length == 0 || length > bytes - at)
            return false;
        if (length == 2 + wanted && memcmp(records + at + 2, HOLES_RECORD, wanted) == 0)
            return true;
    }
    return false;
}

/* The list has the number of runs, and then two numbers for each, all on lines of their own. */
static uint64_t missing_of_runs(const uint8_t *list, uint64_t bytes)
{
    if (bytes == 0 || bytes % TAR_BLOCK_BYTES != 0)
        return TAR_BLOCK_BYTES - bytes % TAR_BLOCK_BYTES;
    uint64_t lines = 1 + 2 * number_at(list, bytes, 10);
    for (uint64_t at = 0; at < bytes && lines > 0; at++)
        lines -= list[at] == '\n';
    return lines == 0 ? 0 : align_up(2 * lines - 1, TAR_BLOCK_BYTES);
}

const char *header_note(const struct header *header)
{
    static const char *const names[] = { NOTE_LEFT_OUT, NOTE_WITHDRAWN, NOTE_ANEW };
    for (size_t i = 0; header->data[TYPE_AT] == '0' && i < COUNT_OF(names); i++)
        if (memcmp(header->data, names[i], strlen(names[i])) == 0)
            return names[i];
    return NULL;
}

const char *header_note_text(const struct header *header, int *length)
{
    *length = (int)size_in(header->data);
    return (const char *)header->data + TAR_BLOCK_BYTES;
}

uint64_t header_missing(const struct header *header)
{
    uint64_t end = TAR_BLOCK_BYTES;
    bool has_holes = false;
    if (end <= header->bytes && header_note(header) != NULL)
        return end + align_up(size_in(header->data), TAR_BLOCK_BYTES) - header->bytes;
    while (end <= header->bytes) {
        const uint8_t *block = header->data + end - TAR_BLOCK_BYTES;
        if (block[TYPE_AT] == '\0' || strchr(EXTENSION_TYPES, block[TYPE_AT]) == NULL)
            return has_holes ? missing_of_runs(header->data + end, header->bytes - end) : 0;
        uint64_t bytes = size_in(block);
        end += align_up(bytes, TAR_BLOCK_BYTES) + TAR_BLOCK_BYTES;
        has_holes |= end <= header->bytes && block[TYPE_AT] == 'x' &&
                     announces_holes(block + TAR_BLOCK_BYTES, bytes);
    }
    return end - header->bytes;
}

bool header_is_blank(const struct header *header)
{
    static const uint8_t zeros[TAR_BLOCK_BYTES];
    return memcmp(header->data, zeros, sizeof(zeros)) == 0;
}

static la_ssize_t on_read(struct archive *archive, void *context, const void **data)
{
    struct header *header = context;
    bool was_shown = header->is_shown;
    header->is_shown = true;
    *data = header->data;
    return was_shown ? 0 : (la_ssize_t)header->bytes;
}

static la_int64_t on_skip(struct archive *archive, void *context, la_int64_t bytes)
{
    return bytes;
}

static struct archive_entry *read_entry(struct header *header)
{
    struct archive_entry *entry = NULL;
    header->is_shown = false;
    if (header->archive == NULL) {
        if ((header->archive = archive_read_new()) == NULL)
            return NULL;
        archive_read_support_format_tar(header->archive);
        if (archive_read_open2(header->archive, header, NULL, on_read, on_skip, NULL) != ARCHIVE_OK)
            return NULL;
    }
    /* A name that is not text in this locale gives a warning, and its own bytes. */
    int status = archive_read_next_header(header->archive, &entry);
    return status == ARCHIVE_OK || status == ARCHIVE_WARN ? entry : NULL;
}

static bool copy_path(char *out, const char *path)
{
    char *at = out;
    bool is_safe = path[0] != '/' && strlen(path) < PATH_MAX;
    for (size_t length = 0; *path != '\0'; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        is_safe &= length != 2 || strncmp(path, "..", 2) != 0;
        if (length == 0 || (length == 1 && path[0] == '.'))
            continue;
        if (at > out)
            *at++ = '/';
        at = mempcpy(at, path, length);
    }
    return is_safe && strncmp(out, PARTIAL_PREFIX, strlen(PARTIAL_PREFIX)) != 0;
}

static bool read_range(struct item *item, struct archive_entry *entry)
{
    const char *name = NULL;
    const void *value = NULL;
    size_t bytes = 0;
    char text[64];
    char *at = text;
    archive_entry_xattr_reset(entry);
    do {
        if (archive_entry_xattr_next(entry, &name, &value, &bytes) != ARCHIVE_OK)
            return true;
    } while (strcmp(name, RANGE_ATTRIBUTE) != 0);
    text_format(text, sizeof(text), "%.*s", (int)bytes, (const char *)value);
    item->range.index = (uint32_t)strtoul(at, &at, 10);
    item->range.count = (uint32_t)strtoul(at, &at, 10);
    item->file_bytes = strtoull(at, &at, 10);
    return S_ISREG(item->mode) && item->range.index < item->range.count &&
           item->range.count <= SENDERS_MAX && item->file_bytes <= INT64_MAX &&
           item->bytes == range_bytes(item->range, item->file_bytes);
}

static bool is_known_kind(const struct item *item, const char *link)
{
    if (item->original != NULL)
        return item->bytes == 0 && item->range.count == 0;
    return item->bytes <= INT64_MAX &&
           (S_ISREG(item->mode) || (item->bytes == 0 && S_ISDIR(item->mode)) ||
            (item->bytes == 0 && S_ISLNK(item->mode) && link != NULL && strlen(link) < PATH_MAX));
}

/* libarchive gives them in order, apart, and within the size. Returns false for lack of memory. */
static bool read_runs(struct item *item, struct archive_entry *entry)
{
    la_int64_t offset = 0;
    la_int64_t bytes = 0;
    int count = S_ISREG(item->mode) && item->bytes > 0 ? archive_entry_sparse_reset(entry) : 0;
    item->stored_bytes = count > 0 ? 0 : item->bytes;
    if (count > 0 && (item->runs = calloc((size_t)count, sizeof(*item->runs))) == NULL)
        return false;
    for (; count > 0 && archive_entry_sparse_next(entry, &offset, &bytes) == ARCHIVE_OK; count--) {
        if (bytes > 0)
            item->runs[item->run_count++] =
                (struct span){ (uint64_t)offset, (uint64_t)offset + (uint64_t)bytes };
        item->stored_bytes += (uint64_t)bytes;
    }
    return true;
}

/* Gives NULL when memory has run out. Its paths are still empty. */
static struct item *make_item(struct archive_entry *entry)
{
    const char *original = archive_entry_hardlink(entry);
    struct item *item = calloc(1, sizeof(*item) + strlen(archive_entry_pathname(entry)) + 1);
    if (item == NULL)
        return NULL;
    item->mode = archive_entry_mode(entry);
    if (original != NULL) /* its kind is that of the original */
        item->mode &= ALLPERMS;
    item->owner = (uid_t)archive_entry_uid(entry);
    item->group = (gid_t)archive_entry_gid(entry);
    item->time = (struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
    item->bytes = item->file_bytes = (uint64_t)archive_entry_size(entry);
    if ((original == NULL || (item->original = calloc(1, strlen(original) + 1)) != NULL) &&
        read_runs(item, entry) && attributes_take(item, entry))
        return item;
    item_free(item);
    return NULL;
}

int header_parse(struct header *header, struct item **out, struct error *err)
{
    struct archive_entry *entry = read_entry(header);
    const char *path = entry != NULL ? archive_entry_pathname(entry) : NULL;
    if (path == NULL && (header->archive == NULL || archive_errno(header->archive) == ENOMEM))
        return error_no_memory(err);
    if (path == NULL)
        return error_set(err, -EBADMSG,
                         "the stream is no dataset; send a folder, or make "
                         "receiver.output a file");
    const char *link = archive_entry_symlink(entry);
    struct item *item = make_item(entry);
    if (item == NULL)
        return error_no_memory(err);
    const char *fault =
        !copy_path(item->path, path) || (item->path[0] == '\0' && !S_ISDIR(item->mode))
            ? "would lie outside the output"
        : item->original != NULL && !copy_path(item->original, archive_entry_hardlink(entry))
            ? "would be a hard link to a file outside the output"
        : !read_range(item, entry) || !is_known_kind(item, link)
            ? "is no plain file, folder or link"
            : NULL;
    if (fault != NULL) {
        item_free(item);
        return error_set(err, -EBADMSG,
                         "\"%.300s\" in the archive %s; to keep the archive as it is, make "
                         "receiver.output a file",
                         path, fault);
    }
    if (S_ISLNK(item->mode))
        text_format(header->link, sizeof(header->link), "%s", link);
    *out = item;
    return 0;
}

void header_destroy(struct header *header)
{
    archive_read_free(header->archive);
}
