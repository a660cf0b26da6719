#include "payload/dataset/header.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>

#define SIZE_AT 124
#define SIZE_DIGITS 12
#define TYPE_AT 156
#define EXTENSION_TYPES "xgLK"

uint64_t header_missing(const struct header *header)
{
    uint64_t end = TAR_BLOCK_BYTES;
    while (end <= header->bytes) {
        const char *block = (const char *)header->data + end - TAR_BLOCK_BYTES;
        char digits[SIZE_DIGITS + 1] = "";
        if (block[TYPE_AT] == '\0' || strchr(EXTENSION_TYPES, block[TYPE_AT]) == NULL)
            break;
        memcpy(digits, block + SIZE_AT, SIZE_DIGITS);
        end += align_up(min_u64(strtoull(digits, NULL, 8), GIB), TAR_BLOCK_BYTES) + TAR_BLOCK_BYTES;
    }
    return end - min_u64(end, header->bytes);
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

static bool is_plain(const struct item *item, struct archive_entry *entry, const char *link)
{
    return archive_entry_hardlink(entry) == NULL && archive_entry_sparse_count(entry) == 0 &&
           item->bytes <= INT64_MAX &&
           (S_ISREG(item->mode) || (item->bytes == 0 && S_ISDIR(item->mode)) ||
            (item->bytes == 0 && S_ISLNK(item->mode) && link != NULL && strlen(link) < PATH_MAX));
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
    struct item *item = calloc(1, sizeof(*item) + strlen(path) + 1);
    if (item == NULL)
        return error_no_memory(err);
    item->mode = archive_entry_mode(entry);
    item->time = (struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
    item->bytes = item->file_bytes = (uint64_t)archive_entry_size(entry);
    const char *fault =
        !copy_path(item->path, path) || (item->path[0] == '\0' && !S_ISDIR(item->mode))
            ? "would lie outside the output"
        : !is_plain(item, entry, link) || !read_range(item, entry)
            ? "is no plain file, folder or symbolic link"
            : NULL;
    if (fault != NULL) {
        free(item);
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
