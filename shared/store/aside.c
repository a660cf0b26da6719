#include "store/aside.h"

#include <stdlib.h>
#include <string.h>

#include "base/checksum.h"

#define DRAFT_PREFIX "draft."
#define POSITION_DIGITS 20
/* Disks take only aligned memory, so a message goes through a buffer of this size. */
#define STAGING_BYTES (256 * KIB)

struct file_name {
    char text[112];
};

static const char *const prefixes[ASIDE_KIND_COUNT] = {
    [ASIDE_BROADCAST] = "broadcast.",
    [ASIDE_PARKED] = "parked.",
    [ASIDE_RETRIED] = "retried.",
    [ASIDE_GROUP] = "group.",
};

struct aside aside_make(enum aside_kind kind, uint64_t position, const char *group)
{
    struct aside aside = { .position = position, .kind = kind };
    text_format(aside.group, sizeof(aside.group), "%s", group);
    return aside;
}

static struct file_name name_of(const struct aside *aside)
{
    struct file_name name;
    if (aside->kind == ASIDE_GROUP)
        text_format(name.text, sizeof(name.text), "%s%s", prefixes[aside->kind], aside->group);
    else
        text_format(name.text, sizeof(name.text), "%s%0*" PRIu64 "%s%s", prefixes[aside->kind],
                    POSITION_DIGITS, aside->position, aside->group[0] != '\0' ? "." : "",
                    aside->group);
    return name;
}

static const char *after_prefix(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool parse(const char *name, struct aside *aside)
{
    struct error ignored;
    for (enum aside_kind kind = 0; kind < ASIDE_KIND_COUNT; kind++) {
        const char *rest = after_prefix(name, prefixes[kind]);
        char *end = NULL;
        if (rest == NULL)
            continue;
        uint64_t position = kind == ASIDE_GROUP ? 0 : strtoull(rest, &end, 10);
        *aside = aside_make(kind, position, end == NULL ? rest : end + (*end == '.'));
        return strcmp(name_of(aside).text, name) == 0 &&
               (kind == ASIDE_BROADCAST ? aside->group[0] == '\0'
                                        : name_check(aside->group, &ignored) == 0);
    }
    return false;
}

bool aside_owns_name(const char *name)
{
    struct aside aside;
    const char *drafted = after_prefix(name, DRAFT_PREFIX);
    return parse(drafted != NULL ? drafted : name, &aside);
}

static struct file_path path_of(const struct folder *folder, const char *prefix, const char *name)
{
    struct file_path path;
    text_format(path.text, sizeof(path.text), "%s/%s%s", folder->path, prefix, name);
    return path;
}

static uint32_t checksum_of(const struct aside_header *header)
{
    const size_t skipped = offsetof(struct aside_header, stream);
    return checksum_extend(0, (const uint8_t *)header + skipped, sizeof(*header) - skipped);
}

/* `staging` starts with the header's block. */
static int write_contents(struct disk *disk, int file, const struct batch *batch, uint8_t *staging)
{
    struct batch_cursor cursor = { 0 };
    int status = 0;
    for (uint64_t at = 0, used = BLOCK_BYTES, left = batch->bytes; status == 0 && left > 0;
         at += used, used = 0) {
        while (left > 0 && used < STAGING_BYTES) {
            const struct extent piece =
                batch_step(batch, &cursor, min_u64(left, STAGING_BYTES - used));
            memcpy(staging + used, extent_data(&piece), piece.bytes);
            used += piece.bytes;
            left -= piece.bytes;
        }
        memset(staging + used, 0, align_up(used, BLOCK_BYTES) - used);
        status = disk_perform(disk, DISK_WRITE, file, at, staging, align_up(used, BLOCK_BYTES));
    }
    return status < 0 ? status : disk_perform(disk, DISK_SYNC, file, 0, NULL, 0);
}

static int write_draft(struct disk *disk, const char *path, const struct aside_header *header,
                       const struct batch *batch)
{
    uint8_t *staging = aligned_alloc(BLOCK_BYTES, STAGING_BYTES);
    if (staging == NULL)
        return -ENOMEM;
    memcpy(memset(staging, 0, BLOCK_BYTES), header, sizeof(*header));
    int file = disk->ops->open(disk, path, DISK_CREATE);
    if (file == -EEXIST && disk->ops->unlink(disk, path) == 0)
        file = disk->ops->open(disk, path, DISK_CREATE);
    int status = file < 0 ? file : write_contents(disk, file, batch, staging);
    if (file >= 0)
        disk->ops->close(disk, file);
    free(staging);
    return status;
}

int aside_write(const struct folder *folder, struct id stream, const struct aside *aside,
                const struct batch *batch, struct error *err)
{
    struct disk *disk = folder->disk;
    const struct file_path draft = path_of(folder, DRAFT_PREFIX, name_of(aside).text);
    const struct file_path path = path_of(folder, "", name_of(aside).text);
    struct aside_header header = { .magic = ASIDE_MAGIC,
                                   .stream = stream,
                                   .position = aside->position,
                                   .time_ns = batch->time_ns,
                                   .message = batch->table[0],
                                   .has_envelope = batch->has_envelopes };
    ASSERT(batch->count == 1);
    header.checksum = checksum_of(&header);
    int status = write_draft(disk, draft.text, &header, batch);
    if (status == 0)
        status = disk->ops->rename(disk, draft.text, path.text);
    if (status < 0)
        disk->ops->unlink(disk, draft.text);
    else
        status = disk->ops->sync_folder(disk, folder->path);
    return status == 0 ? 0 : error_system(err, status, "cannot write %s", path.text);
}

static int read_contents(struct disk *disk, int file, struct id stream, uint64_t position,
                         struct batch *batch)
{
    struct buffer *buffer = batch->extents[0].buffer;
    uint64_t capacity = batch->extents[0].bytes;
    struct aside_header header;
    int status = disk_perform(disk, DISK_READ, file, 0, buffer->data, BLOCK_BYTES);
    if (status < 0)
        return status;
    memcpy(&header, buffer->data, sizeof(header));
    batch->table[0] = header.message;
    batch->count = 1;
    batch->has_envelopes = header.has_envelope != 0;
    batch->time_ns = header.time_ns;
    batch_set_payload(batch, buffer, header.message.bytes);
    batch_set_mark(batch, (struct mark){ .position = position });
    if (header.magic != ASIDE_MAGIC || header.checksum != checksum_of(&header) ||
        !id_equal(header.stream, stream) || header.position != position ||
        batch->bytes > capacity || !batch_table_is_valid(batch, MESSAGE_BYTES_MAX))
        return -EBADMSG;
    status = disk_perform(disk, DISK_READ, file, BLOCK_BYTES, buffer->data,
                          align_up(batch->bytes, BLOCK_BYTES));
    return status == 0 && !batch_message_is_sound(batch, 0) ? -EBADMSG : status;
}

int aside_read(const struct folder *folder, struct id stream, const struct aside *aside,
               struct batch *batch, struct error *err)
{
    struct disk *disk = folder->disk;
    const struct file_path path = path_of(folder, "", name_of(aside).text);
    int file = disk->ops->open(disk, path.text, DISK_OPEN_READ);
    int status = file < 0 ? file : read_contents(disk, file, stream, aside->position, batch);
    if (file >= 0)
        disk->ops->close(disk, file);
    if (status == -EBADMSG || status == -ENODATA)
        return error_set(err, -EBADMSG, "%s is damaged; restore it from a copy", path.text);
    return status == 0 ? 0 : error_system(err, status, "cannot read %s", path.text);
}

int aside_rename(const struct folder *folder, const struct aside *aside, enum aside_kind kind,
                 struct error *err)
{
    struct disk *disk = folder->disk;
    const struct aside renamed = aside_make(kind, aside->position, aside->group);
    const struct file_path from = path_of(folder, "", name_of(aside).text);
    const struct file_path to = path_of(folder, "", name_of(&renamed).text);
    uint64_t bytes = 0;
    int status = disk->ops->rename(disk, from.text, to.text);
    /* An earlier attempt may have failed only at its sync. */
    if (status == -ENOENT)
        status = disk->ops->find(disk, to.text, -1, &bytes);
    if (status == 0)
        status = disk->ops->sync_folder(disk, folder->path);
    return status == 0 ? 0 : error_system(err, status, "cannot rename %s", from.text);
}

static int remove_file(const struct folder *folder, const char *name, struct error *err)
{
    const struct file_path path = path_of(folder, "", name);
    int status = folder->disk->ops->unlink(folder->disk, path.text);
    if (status == 0 || status == -ENOENT)
        return 0;
    return error_system(err, status, "cannot remove %s", path.text);
}

int aside_remove(const struct folder *folder, const struct aside *aside, struct error *err)
{
    return remove_file(folder, name_of(aside).text, err) < 0 ? error_code(err)
                                                             : folder_sync_names(folder, err);
}

struct name_list {
    struct file_name *names;
    size_t count;
    bool lacks_memory;
};

static void note_name(const char *name, void *context)
{
    struct name_list *list = context;
    if (!aside_owns_name(name))
        return;
    struct file_name *names =
        reallocarray(list->names, align_up(list->count + 1, 256), sizeof(*names));
    list->lacks_memory |= names == NULL;
    if (names == NULL)
        return;
    list->names = names;
    text_format(names[list->count++].text, sizeof(names->text), "%s", name);
}

static int list_names(const struct folder *folder, struct name_list *list, struct error *err)
{
    int status = folder->disk->ops->list(folder->disk, folder->path, note_name, list);
    if (status < 0)
        return error_system(err, status, "cannot list %s", folder->path);
    return list->lacks_memory ? error_no_memory(err) : 0;
}

int asides_recover(const struct folder *folder, uint64_t end, bool keeps_groups,
                   struct aside **asides, size_t *count, struct error *err)
{
    struct name_list list = { 0 };
    bool has_removed = false;
    int status = list_names(folder, &list, err);
    if (status == 0 && (*asides = calloc(list.count + 1, sizeof(**asides))) == NULL)
        status = error_no_memory(err);
    for (size_t i = 0; status == 0 && i < list.count; i++) {
        struct aside *aside = &(*asides)[*count];
        if (parse(list.names[i].text, aside) &&
            (aside->kind == ASIDE_GROUP ? keeps_groups : aside->position < end)) {
            *count += aside->kind != ASIDE_GROUP;
        } else {
            has_removed = true;
            status = remove_file(folder, list.names[i].text, err);
        }
    }
    free(list.names);
    return status == 0 && has_removed ? folder_sync_names(folder, err) : status;
}

int asides_remove_all(const struct folder *folder, struct error *err)
{
    struct name_list list = { 0 };
    int status = list_names(folder, &list, err);
    for (size_t i = 0; status == 0 && i < list.count; i++)
        status = remove_file(folder, list.names[i].text, err);
    free(list.names);
    return status;
}
