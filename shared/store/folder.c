#include "store/folder.h"

#include <stdlib.h>
#include <string.h>

#include "base/checksum.h"
#include "base/units.h"

#define IDENTITY_NAME "identity"
#define SEQUENCE_DIGITS 16
#define SEGMENT_SUFFIX ".segment"

union identity_block {
    _Alignas(BLOCK_BYTES) uint8_t bytes[BLOCK_BYTES];
    struct identity identity;
};

int folder_init(struct folder *folder, struct disk *disk, const char *log_dir, const char *stream,
                struct error *err)
{
    folder->disk = disk;
    folder->log_dir = log_dir;
    if (strlen(log_dir) + NAME_BYTES >= sizeof(folder->path))
        return error_set(err, -ENAMETOOLONG,
                         "the log folder's path is too long; use a shorter one");
    text_format(folder->path, sizeof(folder->path), "%s/%s", log_dir, stream);
    return 0;
}

static struct file_path path_of(const struct folder *folder, const char *name)
{
    struct file_path path;
    text_format(path.text, sizeof(path.text), "%s/%s", folder->path, name);
    return path;
}

struct file_path folder_segment_path(const struct folder *folder, uint64_t sequence)
{
    char name[48];
    return path_of(folder, text_format(name, sizeof(name), "%0*" PRIu64 SEGMENT_SUFFIX,
                                       SEQUENCE_DIGITS, sequence));
}

static uint32_t identity_checksum(const struct identity *identity)
{
    return checksum_extend(0, &identity->id, sizeof(*identity) - offsetof(struct identity, id));
}

/* Under another name first, so that a power cut leaves a whole identity or none. */
int folder_write_identity(const struct folder *folder, const struct identity *identity)
{
    struct disk *disk = folder->disk;
    const struct file_path draft = path_of(folder, IDENTITY_NAME ".new");
    union identity_block block = { 0 };
    block.identity = *identity;
    block.identity.magic = IDENTITY_MAGIC;
    block.identity.version = LOG_FORMAT_VERSION;
    block.identity.checksum = identity_checksum(identity);
    disk->ops->unlink(disk, draft.text);
    int file = disk->ops->open(disk, draft.text, DISK_CREATE);
    if (file < 0)
        return file;
    int status = disk_perform(disk, DISK_WRITE, file, 0, &block, sizeof(block));
    if (status == 0)
        status = disk_perform(disk, DISK_SYNC, file, 0, NULL, 0);
    disk->ops->close(disk, file);
    if (status == 0)
        status = disk->ops->rename(disk, draft.text, path_of(folder, IDENTITY_NAME).text);
    return status == 0 ? disk->ops->sync_folder(disk, folder->path) : status;
}

static void note_stored(const char *name, void *is_stored)
{
    if (strcmp(name, IDENTITY_NAME ".new") != 0)
        *(bool *)is_stored = true;
}

int folder_create(const struct folder *folder, const struct identity *identity, struct error *err)
{
    struct disk *disk = folder->disk;
    bool is_stored = false;
    int status = disk->ops->make_folder(disk, folder->path);
    if (status == -EEXIST)
        status = disk->ops->list(disk, folder->path, note_stored, &is_stored);
    if (is_stored)
        return error_set(err, -EEXIST,
                         "%s already holds a stream; choose another pipeline.stream, "
                         "or move that folder away",
                         folder->path);
    if (status == 0)
        status = folder_write_identity(folder, identity);
    if (status == 0)
        status = disk->ops->sync_folder(disk, folder->log_dir);
    return status == 0 ? 0 : error_system(err, status, "cannot create %s", folder->path);
}

static bool has_segments(const struct folder *folder)
{
    uint64_t *sequences = NULL;
    size_t count = 0;
    struct error ignored;
    folder_list_segments(folder, &sequences, &count, &ignored);
    free(sequences);
    return count > 0;
}

int folder_read_identity(const struct folder *folder, struct identity *identity, struct error *err)
{
    struct disk *disk = folder->disk;
    const struct file_path path = path_of(folder, IDENTITY_NAME);
    union identity_block block = { 0 };
    int file = disk->ops->open(disk, path.text, DISK_OPEN_READ);
    if (file == -ENOENT && has_segments(folder))
        return error_set(err, -EBADMSG, "%s is missing; restore it from a copy", path.text);
    if (file < 0)
        return error_system(err, file == -ENOTDIR ? -ENOENT : file, "cannot open %s", path.text);
    int status = disk_perform(disk, DISK_READ, file, 0, &block, sizeof(block));
    disk->ops->close(disk, file);
    if (status < 0 && status != -ENODATA)
        return error_system(err, status, "cannot read %s", path.text);

    *identity = block.identity;
    if (identity->magic == IDENTITY_MAGIC && identity->version != LOG_FORMAT_VERSION)
        return error_set(err, -EPROTO,
                         "%s has log format %" PRIu32 ", and this release knows only "
                         "format %d; use the release that wrote it",
                         folder->path, identity->version, LOG_FORMAT_VERSION);
    if (identity->magic != IDENTITY_MAGIC || identity->checksum != identity_checksum(identity) ||
        !shape_is_valid(&identity->shape))
        return error_set(err, -EBADMSG, "%s is damaged; restore it from a copy", path.text);
    return 0;
}

int folder_create_segment(const struct folder *folder, uint64_t sequence, uint64_t bytes,
                          struct error *err)
{
    struct disk *disk = folder->disk;
    const struct file_path path = folder_segment_path(folder, sequence);
    int file = disk->ops->open(disk, path.text, DISK_CREATE);
    if (file < 0)
        return error_system(err, file, "cannot create %s", path.text);
    int status = disk->ops->allocate(disk, file, bytes);
    if (status == 0)
        status = disk->ops->sync_folder(disk, folder->path);
    if (status == 0)
        return file;
    disk->ops->close(disk, file);
    disk->ops->unlink(disk, path.text);
    return error_system(err, status, "cannot reserve %s for %s", format_size(bytes).text,
                        path.text);
}

struct sequence_list {
    uint64_t *items;
    size_t count;
};

static void note_segment(const char *name, void *context)
{
    struct sequence_list *list = context;
    if (strspn(name, "0123456789") != SEQUENCE_DIGITS ||
        strcmp(name + SEQUENCE_DIGITS, SEGMENT_SUFFIX) != 0)
        return;
    list->items = reallocate(list->items, align_up(list->count + 1, 1024), sizeof(uint64_t));
    list->items[list->count++] = strtoull(name, NULL, 10);
}

int folder_list_segments(const struct folder *folder, uint64_t **sequences, size_t *count,
                         struct error *err)
{
    struct sequence_list list = { 0 };
    int status = folder->disk->ops->list(folder->disk, folder->path, note_segment, &list);
    *sequences = list.items;
    *count = list.count;
    return status == 0 ? 0 : error_system(err, status, "cannot list %s", folder->path);
}
