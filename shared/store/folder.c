#include "store/folder.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "store/aside.h"

#define SUPERBLOCK_NAME "superblock"
#define DRAFT_NAME "superblock.new"
#define TOMBSTONE_NAME "superblock.deleted"
#define SEGMENT_DRAFT_NAME "segment.new"
#define SEQUENCE_DIGITS 16
#define SEGMENT_SUFFIX ".segment"

struct superblock_copy {
    _Alignas(BLOCK_BYTES) struct superblock superblock;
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

struct file_path folder_superblock_path(const struct folder *folder)
{
    return path_of(folder, SUPERBLOCK_NAME);
}

struct file_path folder_segment_path(const struct folder *folder, uint64_t sequence)
{
    char name[48];
    return path_of(folder, text_format(name, sizeof(name), "%0*" PRIu64 SEGMENT_SUFFIX,
                                       SEQUENCE_DIGITS, sequence));
}

struct file_path folder_draft_path(const struct folder *folder)
{
    return path_of(folder, SEGMENT_DRAFT_NAME);
}

void folder_remove_draft(const struct folder *folder)
{
    folder->disk->ops->unlink(folder->disk, folder_draft_path(folder).text);
}

static bool is_segment_name(const char *name)
{
    return strspn(name, "0123456789") == SEQUENCE_DIGITS &&
           strcmp(name + SEQUENCE_DIGITS, SEGMENT_SUFFIX) == 0;
}

bool folder_owns_name(const char *name)
{
    return is_segment_name(name) || aside_owns_name(name) || strcmp(name, SUPERBLOCK_NAME) == 0 ||
           strcmp(name, DRAFT_NAME) == 0 || strcmp(name, TOMBSTONE_NAME) == 0 ||
           strcmp(name, SEGMENT_DRAFT_NAME) == 0;
}

static void note_own(const char *name, void *is_taken)
{
    *(bool *)is_taken |= folder_owns_name(name) && strcmp(name, DRAFT_NAME) != 0;
}

int folder_is_taken(const struct folder *folder)
{
    bool is_taken = false;
    int status = folder->disk->ops->list(folder->disk, folder->path, note_own, &is_taken);
    return status == 0 || status == -ENOENT || status == -ENOTDIR ? is_taken : status;
}

/* It is sealed. */
static int write_copy(struct disk *disk, int file, unsigned index, struct superblock_copy *copy)
{
    struct superblock *superblock = &copy->superblock;
    int status = disk_perform(disk, DISK_WRITE, file, index * SUPERBLOCK_BYTES, copy,
                              align_up(superblock_bytes(superblock), BLOCK_BYTES));
    if (status < 0 || superblock->required_features == 0)
        return status;
    return disk_perform(disk, DISK_WRITE, file, superblock_extension_at(index),
                        &superblock->extension, sizeof(superblock->extension));
}

static int write_copies(const struct folder *folder, int file, const struct superblock *superblock,
                        unsigned *whole_copy)
{
    struct disk *disk = folder->disk;
    struct superblock_copy copy = { 0 };
    superblock_copy(&copy.superblock, superblock);
    superblock_unmark(&copy.superblock);
    int status = 0;
    for (unsigned turn = 0; turn < 2 && status == 0; turn++) {
        unsigned other = 1 - *whole_copy;
        status = write_copy(disk, file, other, &copy);
        if (status == 0)
            status = disk_perform(disk, DISK_SYNC, file, 0, NULL, 0);
        if (status == 0)
            *whole_copy = other;
    }
    return status;
}

/*
 * The file gets all the room that it may ever need. It counts only once it has been renamed, so its
 * two copies can go in one write, under one sync.
 */
static int write_draft(const struct folder *folder, const struct superblock *superblock)
{
    struct disk *disk = folder->disk;
    struct {
        _Alignas(BLOCK_BYTES) uint8_t first[SUPERBLOCK_BYTES];
        struct superblock second; /* with the first copy's extension, which is the same */
        struct superblock_extension second_extension;
    } whole = { 0 };
    superblock_copy(&whole.second, superblock);
    superblock_unmark(&whole.second);
    memcpy(whole.first, &whole.second, superblock_bytes(&whole.second));
    whole.second_extension = whole.second.extension;
    int file = disk->ops->open(disk, path_of(folder, DRAFT_NAME).text, DISK_CREATE);
    if (file < 0)
        return file;
    int status = disk_perform(disk, DISK_WRITE, file, 0, &whole, superblock_extension_at(2));
    if (status == 0)
        status = disk_perform(disk, DISK_SYNC, file, 0, NULL, 0);
    disk->ops->close(disk, file);
    return status;
}

int folder_open_superblock(const struct folder *folder, struct error *err)
{
    const struct file_path path = path_of(folder, SUPERBLOCK_NAME);
    int file = folder->disk->ops->open(folder->disk, path.text, DISK_OPEN_WRITE);
    return file >= 0 ? file : error_system(err, file, "cannot open %s", path.text);
}

int folder_write_superblock(const struct folder *folder, int file,
                            const struct superblock *superblock, unsigned *whole_copy,
                            struct error *err)
{
    int status = write_copies(folder, file, superblock, whole_copy);
    if (status == 0)
        return 0;
    return error_system(err, status, "cannot write %s", path_of(folder, SUPERBLOCK_NAME).text);
}

int folder_mark_settled(const struct folder *folder, int file, const struct superblock *superblock,
                        uint64_t last_record)
{
    struct superblock_copy copy = { 0 };
    superblock_copy(&copy.superblock, superblock);
    superblock_mark_settled(&copy.superblock, last_record);
    return write_copy(folder->disk, file, 1, &copy);
}

int folder_sync_names(const struct folder *folder, struct error *err)
{
    int status = folder->disk->ops->sync_folder(folder->disk, folder->path);
    return status == 0 ? 0 : error_system(err, status, "cannot sync %s", folder->path);
}

static int sync_names(const struct folder *folder)
{
    int status = folder->disk->ops->sync_folder(folder->disk, folder->path);
    return status < 0 ? status : folder->disk->ops->sync_folder(folder->disk, folder->log_dir);
}

/* A superblock here is that of an earlier attempt which could not be synced. */
static void note_foreign(const char *name, void *is_foreign)
{
    if (strcmp(name, DRAFT_NAME) != 0 && strcmp(name, SUPERBLOCK_NAME) != 0)
        *(bool *)is_foreign = true;
}

/* Under another name first, so that a power cut leaves a whole superblock or none. */
int folder_create(const struct folder *folder, const struct superblock *superblock,
                  struct error *err)
{
    struct disk *disk = folder->disk;
    const struct file_path draft = path_of(folder, DRAFT_NAME);
    bool is_foreign = false;
    int status = disk->ops->make_folder(disk, folder->path);
    if (status == -EEXIST)
        status = disk->ops->list(disk, folder->path, note_foreign, &is_foreign);
    if (is_foreign)
        return error_set(err, -EEXIST,
                         "%s holds other files; choose another pipeline.stream, or move that "
                         "folder away",
                         folder->path);
    disk->ops->unlink(disk, draft.text);
    /* It may have been there before. Where it cannot be changed, its files are private anyway. */
    disk->ops->make_private(disk, path_of(folder, ".").text);
    if (status == 0)
        status = write_draft(folder, superblock);
    if (status == 0)
        status = disk->ops->rename(disk, draft.text, path_of(folder, SUPERBLOCK_NAME).text);
    if (status == 0)
        status = sync_names(folder);
    return status == 0 ? 0 : error_system(err, status, "cannot create %s", folder->path);
}

static int sync_file(struct disk *disk, const char *path, uint64_t bytes_max, struct error *err)
{
    struct disk_stat stat = { 0 };
    int file = disk->ops->open(disk, path, DISK_OPEN_WRITE);
    int status = file < 0 ? file : disk->ops->stat(disk, file, &stat);
    if (status == 0 && stat.bytes > bytes_max)
        status = disk->ops->truncate(disk, file, bytes_max);
    bool is_ready = status == 0;
    if (is_ready)
        status = disk_perform(disk, DISK_SYNC, file, 0, NULL, 0);
    if (file >= 0)
        disk->ops->close(disk, file);
    if (status == 0)
        return 0;
    error_format_system(err, status, "cannot sync %s", path);
    /* Even one that failed for want of space may have dropped the data. */
    return err->code = is_ready ? -EIO : status;
}

int folder_sync(const struct folder *folder, struct error *err)
{
    if (sync_file(folder->disk, path_of(folder, SUPERBLOCK_NAME).text, UINT64_MAX, err) < 0)
        return error_code(err);
    int status = sync_names(folder);
    return status == 0 ? 0 : error_system(err, status, "cannot sync %s", folder->path);
}

int folder_sync_segment(const struct folder *folder, uint64_t sequence, uint64_t bytes,
                        struct error *err)
{
    return sync_file(folder->disk, folder_segment_path(folder, sequence).text, bytes, err);
}

static bool has_segments(const struct folder *folder)
{
    uint64_t *sequences = NULL;
    size_t count = 0;
    struct error ignored;
    folder_list_segments(folder, 0, &sequences, &count, &ignored);
    free(sequences);
    return count > 0;
}

static bool has_tombstone(const struct folder *folder)
{
    struct disk *disk = folder->disk;
    int file = disk->ops->open(disk, path_of(folder, TOMBSTONE_NAME).text, DISK_OPEN_READ);
    if (file >= 0)
        disk->ops->close(disk, file);
    return file >= 0;
}

/* A copy that cannot be read is as good as a damaged one, unless both are. */
static int read_copy(struct disk *disk, int file, unsigned index, struct superblock *superblock)
{
    struct superblock_copy copy = { 0 };
    uint64_t offset = index * SUPERBLOCK_BYTES;
    int status = disk_perform(disk, DISK_READ, file, offset, &copy, BLOCK_BYTES);
    if (status == 0 && superblock_bytes(&copy.superblock) > BLOCK_BYTES)
        status = disk_perform(disk, DISK_READ, file, offset, &copy, SUPERBLOCK_BYTES);
    if (status == 0 && copy.superblock.version == LOG_FORMAT_FEATURES)
        status = disk_perform(disk, DISK_READ, file, superblock_extension_at(index),
                              &copy.superblock.extension, sizeof(copy.superblock.extension));
    *superblock = copy.superblock;
    return status < 0 && status != -ENODATA ? status : superblock_check(superblock);
}

int folder_read_superblock(const struct folder *folder, struct superblock *superblock,
                           struct error *err)
{
    struct disk *disk = folder->disk;
    const struct file_path path = path_of(folder, SUPERBLOCK_NAME);
    int file = disk->ops->open(disk, path.text, DISK_OPEN_READ);
    if (file == -ENOENT && has_segments(folder) && !has_tombstone(folder))
        return error_set(err, -EBADMSG, "%s is missing; restore it from a copy", path.text);
    if (file < 0)
        return error_system(err, file == -ENOTDIR ? -ENOENT : file, "cannot open %s", path.text);
    int first = read_copy(disk, file, 0, superblock);
    uint32_t first_version = superblock->version;
    /* No checksum covers the version, so only the other copy can show that it is damaged. */
    int status = first == 0 ? 0 : read_copy(disk, file, 1, superblock);
    disk->ops->close(disk, file);

    if (status == 0)
        return first == 0 ? 0 : 1;
    if (first == -EPROTO || status == -EPROTO)
        return error_set(err, -EPROTO,
                         "%s has log format %" PRIu32 ", and needs what this release does not "
                         "know; use the release that wrote it",
                         folder->path, first == -EPROTO ? first_version : superblock->version);
    if (status == -EBADMSG && first == -EBADMSG)
        return error_set(err, status, "%s is damaged; restore it from a copy", path.text);
    return error_system(err, status == -EBADMSG ? first : status, "cannot read %s", path.text);
}

/* A release that does not know the mark may have carried it into both copies. */
bool folder_is_settled(const struct folder *folder, int file, const struct superblock *first,
                       uint64_t *last_record)
{
    struct superblock second;
    if ((first->optional_features & LOG_FEATURE_SETTLED) != 0 ||
        read_copy(folder->disk, file, 1, &second) < 0 ||
        (second.optional_features & LOG_FEATURE_SETTLED) == 0)
        return false;
    *last_record = second.last_record;
    superblock_unmark(&second);
    return memcmp(&second, first, superblock_bytes(first)) == 0;
}

int folder_remove_segment(const struct folder *folder, uint64_t sequence, struct error *err)
{
    const struct file_path path = folder_segment_path(folder, sequence);
    int status = folder->disk->ops->unlink(folder->disk, path.text);
    if (status == 0 || status == -ENOENT)
        return 0;
    return error_system(err, status, "cannot remove %s", path.text);
}

/* The tombstone goes only once the segments are gone for good, or they would look like damage. */
static int remove_files(const struct folder *folder, struct error *err)
{
    struct disk *disk = folder->disk;
    uint64_t *sequences = NULL;
    size_t count = 0;
    int status = folder_list_segments(folder, 0, &sequences, &count, err);
    for (size_t i = 0; i < count && status == 0; i++)
        status = folder_remove_segment(folder, sequences[i], err);
    free(sequences);
    folder_remove_draft(folder);
    if (status < 0 || asides_remove_all(folder, err) < 0 || folder_sync_names(folder, err) < 0)
        return error_code(err);
    if ((status = disk->ops->unlink(disk, path_of(folder, TOMBSTONE_NAME).text)) < 0 &&
        status != -ENOENT)
        return error_system(err, status, "cannot delete %s", folder->path);
    disk->ops->unlink(disk, path_of(folder, DRAFT_NAME).text);
    disk->ops->unlink(disk, folder->path); /* which stays if it holds someone else's files */
    return 0;
}

int folder_delete(const struct folder *folder, struct error *err)
{
    struct disk *disk = folder->disk;
    int status = disk->ops->rename(disk, path_of(folder, SUPERBLOCK_NAME).text,
                                   path_of(folder, TOMBSTONE_NAME).text);
    if (status == 0 || status == -ENOENT)
        status = disk->ops->sync_folder(disk, folder->path);
    if (status == -ENOENT)
        return 0;
    if (status < 0)
        return error_system(err, status, "cannot delete %s", folder->path);
    return remove_files(folder, err);
}

void folder_finish_deleting(const struct folder *folder)
{
    struct error ignored;
    if (has_tombstone(folder))
        remove_files(folder, &ignored);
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

int folder_recycle_segment(const struct folder *folder, uint64_t old_sequence, uint64_t sequence,
                           uint64_t bytes)
{
    struct disk *disk = folder->disk;
    const struct file_path old_path = folder_segment_path(folder, old_sequence);
    const struct file_path path = folder_segment_path(folder, sequence);
    struct disk_stat stat = { 0 };
    int file = disk->ops->open(disk, old_path.text, DISK_OPEN_WRITE);
    int status = file < 0 ? file : disk->ops->stat(disk, file, &stat);
    if (status == 0)
        status = stat.bytes == bytes && stat.link_count == 1
                     ? disk->ops->rename(disk, old_path.text, path.text)
                     : -EINVAL;
    bool is_renamed = status == 0;
    if (is_renamed && (status = disk->ops->sync_folder(disk, folder->path)) == 0)
        return file;
    if (file >= 0)
        disk->ops->close(disk, file);
    disk->ops->unlink(disk, is_renamed ? path.text : old_path.text);
    return status;
}

struct sequence_list {
    uint64_t first;
    uint64_t *items;
    size_t count;
    bool lacks_memory;
};

static void note_segment(const char *name, void *context)
{
    struct sequence_list *list = context;
    uint64_t sequence = strtoull(name, NULL, 10);
    if (!is_segment_name(name) || sequence < list->first)
        return;
    uint64_t *items = reallocarray(list->items, align_up(list->count + 1, 1024), sizeof(*items));
    if (items == NULL) {
        list->lacks_memory = true;
        return;
    }
    list->items = items;
    list->items[list->count++] = sequence;
}

int folder_list_segments(const struct folder *folder, uint64_t first, uint64_t **sequences,
                         size_t *count, struct error *err)
{
    struct sequence_list list = { .first = first };
    int status = folder->disk->ops->list(folder->disk, folder->path, note_segment, &list);
    if (list.lacks_memory) {
        free(list.items);
        list = (struct sequence_list){ 0 };
        status = -ENOMEM;
    }
    *sequences = list.items;
    *count = list.count;
    return status == 0 ? 0 : error_system(err, status, "cannot list %s", folder->path);
}
