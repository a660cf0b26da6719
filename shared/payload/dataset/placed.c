#include "payload/dataset/placed.h"

#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "payload/dataset/ranges.h"
#include "payload/outwatch.h"
#include "reactor/workers.h"

/* The path follows. With a mode of 0, the path is about to be replaced. */
struct placed_record {
    uint32_t own_checksum; /* of the rest, and of the path */
    uint32_t path_bytes;
    uint64_t file_bytes;
    int64_t seconds;
    uint32_t nanoseconds;
    uint32_t mode;
    uint32_t range_index;
    uint32_t range_count;
    uint32_t is_summed;
    uint32_t checksum;
};

_Static_assert(sizeof(struct placed_record) == 48, "changing this changes the disk format");

struct indexed {
    const char *path;
    struct placed_record record;
};

static uint32_t checksum_of(struct placed_record record, const char *path)
{
    record.own_checksum = 0;
    return checksum_extend(checksum_extend(0, &record, sizeof(record)), path, record.path_bytes);
}

static FILE *open_list(const struct staging_folder *staging, int flags)
{
    int fd = openat(staging->fd, PLACED_LIST_NAME,
                    O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
    FILE *list = fd >= 0 ? fdopen(fd, "a+") : NULL;
    if (fd >= 0 && list == NULL)
        close(fd);
    return list;
}

static int fail(const struct staging_folder *staging, int code, struct error *err)
{
    return error_system(err, code, "cannot use %s/%s/" PLACED_LIST_NAME, staging->tree->path,
                        staging->name);
}

static struct placed_record record_of(const struct item *item)
{
    return (struct placed_record){
        .path_bytes = (uint32_t)strlen(item->path),
        .file_bytes = item->file_bytes,
        .seconds = item->time.tv_sec,
        .nanoseconds = (uint32_t)item->time.tv_nsec,
        .mode = item->mode,
        .range_index = item->range.index,
        .range_count = item->range.count,
        .is_summed = item->is_summed,
        .checksum = item->checksum,
    };
}

static void write_record(FILE *list, struct placed_record record, const char *path)
{
    record.own_checksum = checksum_of(record, path);
    fwrite(&record, sizeof(record), 1, list);
    fputs(path, list);
}

static int sync_and_close(const struct staging_folder *staging, FILE *list, struct error *err)
{
    int status = fflush(list) != 0 || ferror(list) || fsync(fileno(list)) < 0 ? -errno : 0;
    fclose(list);
    return status == 0 ? 0 : fail(staging, status, err);
}

int placed_add(const struct staging_folder *staging, struct list *items, struct error *err)
{
    FILE *list = open_list(staging, O_CREAT);
    if (list == NULL)
        return fail(staging, -errno, err);
    LIST_EACH(item, items, struct item, node)
        if (item->path[0] != '\0' && !item->is_dropped)
            write_record(list, record_of(item), item->path);
    return sync_and_close(staging, list, err);
}

/* `item` has room for any path. */
static bool read_item(FILE *list, struct item *item)
{
    struct placed_record record;
    if (fread(&record, sizeof(record), 1, list) != 1 || record.path_bytes >= PATH_MAX ||
        fread(item->path, record.path_bytes, 1, list) != 1 ||
        record.own_checksum != checksum_of(record, item->path))
        return false;
    item->path[record.path_bytes] = '\0';
    item->file_bytes = record.file_bytes;
    item->time = (struct timespec){ record.seconds, record.nanoseconds };
    item->mode = record.mode;
    item->range = (struct share){ .index = record.range_index, .count = record.range_count };
    item->is_summed = record.is_summed != 0;
    item->checksum = record.checksum;
    return true;
}

static int by_path(const void *one, const void *other)
{
    return strcmp(((const struct indexed *)one)->path, ((const struct indexed *)other)->path);
}

static struct indexed *look_up(const struct placed_index *index, const char *path)
{
    struct indexed **found = tfind(&(struct indexed){ .path = path }, &index->root, by_path);
    return found != NULL ? *found : NULL;
}

int placed_remember(struct placed_index *index, const struct item *item, struct error *err)
{
    if (!index->is_loaded || S_ISDIR(item->mode) || item->range.count > 0)
        return 0;
    struct indexed *entry = look_up(index, item->path);
    if (entry != NULL) {
        entry->record = record_of(item);
        return 0;
    }
    size_t bytes = strlen(item->path) + 1;
    if ((entry = malloc(sizeof(*entry) + bytes)) == NULL)
        return error_no_memory(err);
    *entry = (struct indexed){ memcpy(entry + 1, item->path, bytes), record_of(item) };
    if (tsearch(entry, &index->root, by_path) != NULL)
        return 0;
    free(entry);
    return error_no_memory(err);
}

static int load_index(struct placed_index *index, const struct staging_folder *staging,
                      struct error *err)
{
    index->is_loaded = true;
    FILE *list = open_list(staging, 0);
    if (list == NULL)
        return errno == ENOENT ? 0 : fail(staging, -errno, err);
    struct item *item = calloc(1, sizeof(*item) + PATH_MAX);
    int status = item != NULL ? 0 : error_no_memory(err);
    rewind(list);
    while (status == 0 && read_item(list, item))
        status = placed_remember(index, item, err);
    if (status == 0 && ferror(list))
        status = fail(staging, -EIO, err);
    free(item);
    fclose(list);
    return status;
}

int placed_prepare(struct placed_index *index, const struct staging_folder *staging,
                   struct list *items, struct error *err)
{
    FILE *list = NULL;
    LIST_EACH(item, items, struct item, node)
        if ((item->is_resent || item->original != NULL) && !index->is_loaded &&
            load_index(index, staging, err) < 0)
            return error_code(err);
    LIST_EACH(item, items, struct item, node) {
        if (!item->is_resent || item->is_dropped || look_up(index, item->path) == NULL)
            continue;
        if (list == NULL && (list = open_list(staging, O_CREAT)) == NULL)
            return fail(staging, -errno, err);
        write_record(list, (struct placed_record){ .path_bytes = (uint32_t)strlen(item->path) },
                     item->path);
    }
    return list != NULL ? sync_and_close(staging, list, err) : 0;
}

bool placed_has(const struct placed_index *index, const char *path)
{
    return look_up(index, path) != NULL;
}

int placed_find_original(const struct placed_index *index, struct item *link, struct error *err)
{
    const struct indexed *original = look_up(index, link->original);
    if (original == NULL || original->record.mode == 0)
        return error_set(
            err, -EBADMSG,
            "\"%.300s\" in the archive is a hard link to \"%.300s\", which is no file "
            "of this stream; to keep the archive as it is, make receiver.output a file",
            link->path, link->original);
    link->mode = original->record.mode;
    link->file_bytes = original->record.file_bytes;
    link->time = (struct timespec){ original->record.seconds, original->record.nanoseconds };
    link->is_summed = original->record.is_summed != 0;
    link->checksum = original->record.checksum;
    return 0;
}

void placed_index_destroy(struct placed_index *index)
{
    tdestroy(index->root, free);
}

static bool has_contents(const struct tree *tree, const struct item *item)
{
    uint32_t checksum = 0;
    int fd = openat(tree->fd, item->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    int status = outwatch_read_back(fd, 0, item->file_bytes, &checksum);
    close(fd);
    return status == 0 && checksum == item->checksum;
}

static bool has_target(const struct tree *tree, const struct item *item)
{
    char target[PATH_MAX];
    ssize_t bytes = readlinkat(tree->fd, item->path, target, sizeof(target));
    return bytes >= 0 && checksum_extend(0, target, (uint64_t)bytes) == item->checksum;
}

/* A file is read only if its time has moved, so that "touch" is no failure. */
static bool is_kept(const struct tree *tree, const struct item *item)
{
    struct stat status;
    if (item->mode == 0)
        return true;
    if (item->range.count > 0)
        return range_is_kept(tree, item);
    if (S_ISLNK(item->mode))
        return has_target(tree, item);
    if (fstatat(tree->fd, item->path, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (status.st_mode & S_IFMT) != (item->mode & S_IFMT))
        return false;
    return S_ISDIR(item->mode) || ((uint64_t)status.st_size == item->file_bytes &&
                                   (memcmp(&status.st_mtim, &item->time, sizeof(item->time)) == 0 ||
                                    (item->is_summed && has_contents(tree, item))));
}

static int by_text(const void *one, const void *other)
{
    return strcmp(one, other);
}

/* A later item may have taken an earlier one's path, so the last for each path decides. */
static int note(void **lost, const char *path, bool is_lost)
{
    char **found = tfind(path, lost, by_text);
    char *copy = found != NULL ? *found : NULL;
    if (copy != NULL && !is_lost) {
        tdelete(copy, lost, by_text);
        free(copy);
    } else if (copy == NULL && is_lost) {
        copy = strdup(path);
        if (copy == NULL || tsearch(copy, lost, by_text) == NULL) {
            free(copy);
            return -ENOMEM;
        }
    }
    return 0;
}

int placed_check(const struct staging_folder *staging, struct error *err)
{
    FILE *list = open_list(staging, 0);
    if (list == NULL)
        return errno == ENOENT ? 0 : fail(staging, -errno, err);
    struct item *item = calloc(1, sizeof(*item) + PATH_MAX);
    int status = item != NULL ? 0 : -ENOMEM;
    void *lost = NULL;
    off_t sound_bytes = 0;
    rewind(list);
    while (status == 0 && !workers_interrupted() && read_item(list, item)) {
        status = note(&lost, item->path, !is_kept(staging->tree, item));
        sound_bytes += (off_t)(sizeof(struct placed_record) + strlen(item->path));
    }
    if (status < 0)
        status = fail(staging, status, err);
    else if (workers_interrupted() || ferror(list) || ftruncate(fileno(list), sound_bytes) < 0)
        status = fail(staging, workers_interrupted() ? -ECANCELED : -errno, err);
    else if (lost != NULL)
        status = error_set(err, -ESTALE,
                           "%s/%s was removed or changed after it had arrived; put it back, or "
                           "receive it again with receiver.from = start",
                           staging->tree->path, *(char **)lost);
    tdestroy(lost, free);
    free(item);
    fclose(list);
    return status;
}
