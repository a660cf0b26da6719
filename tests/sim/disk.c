/*
 * A simulated file system. Each file has the contents and name that programs see, and those that a
 * power cut would leave. A sync saves only what had been written when it was submitted.
 */
#include "sim/sim.h"
#include "store/scan.h"

#define IO_DELAY_NS (500 * MICROSECOND)
#define LOG_DIR "weir-log"

struct contents {
    uint8_t *data;
    uint64_t bytes;
};

struct sim_file {
    struct list node;
    char path[128]; /* empty once it is unlinked */
    char durable_path[128];
    struct contents live;
    struct contents durable;
};

static struct sim_disk *sim_of(struct disk *disk)
{
    return OWNER_OF(disk, struct sim_disk, disk);
}

static const char *path_of(const struct sim_disk *disk, const struct sim_file *file)
{
    return disk->shows_only_durable ? file->durable_path : file->path;
}

static struct contents *contents_of(struct sim_disk *disk, int file)
{
    assert_non_null(disk->open_files[file]);
    return disk->shows_only_durable ? &disk->open_files[file]->durable
                                    : &disk->open_files[file]->live;
}

static struct sim_file *find(struct sim_disk *disk, const char *path, size_t length)
{
    LIST_EACH(file, &disk->files, struct sim_file, node)
        if (strlen(path_of(disk, file)) == length &&
            strncmp(path_of(disk, file), path, length) == 0)
            return file;
    return NULL;
}

/* A file is lost with its folder. */
static struct sim_file *look_up(struct sim_disk *disk, const char *path)
{
    size_t parent = (size_t)(strrchr(path, '/') - path);
    if (parent != strlen(LOG_DIR) && find(disk, path, parent) == NULL)
        return NULL;
    return find(disk, path, strlen(path));
}

static const char *name_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    bool is_within = strncmp(path, folder, length) == 0 && path[length] == '/' &&
                     !strchr(path + length + 1, '/');
    return is_within ? path + length + 1 : NULL;
}

static void resize(struct contents *contents, uint64_t bytes)
{
    contents->data = reallocate(contents->data, bytes, 1);
    if (bytes > contents->bytes)
        memset(contents->data + contents->bytes, 0, bytes - contents->bytes);
    contents->bytes = bytes;
}

static void save(struct sim_file *file, const uint8_t *data, uint64_t bytes)
{
    resize(&file->durable, bytes);
    memcpy(file->durable.data, data, bytes);
}

static int transfer(struct sim_disk *disk, const struct disk_io *io)
{
    struct contents *contents = contents_of(disk, io->file);
    uint64_t offset = io->offset;
    for (const struct iovec *part = io->parts; part < io->parts + io->part_count;
         offset += part++->iov_len) {
        assert_int_equal((offset | part->iov_len | (uintptr_t)part->iov_base) % BLOCK_BYTES, 0);
        if (io->verb == DISK_READ && offset + part->iov_len > contents->bytes)
            return -ENODATA;
        if (offset + part->iov_len > contents->bytes)
            resize(contents, offset + part->iov_len);
        /* Every block of a log starts out as zeros, and is written once. */
        uint8_t *place = contents->data + offset;
        assert_true(io->verb == DISK_READ ||
                    (place[0] == 0 && memcmp(place, place + 1, part->iov_len - 1) == 0));
        memcpy(io->verb == DISK_READ ? part->iov_base : place,
               io->verb == DISK_READ ? place : part->iov_base, part->iov_len);
    }
    return 0;
}

static int sim_perform(struct disk *common, struct disk_io *io)
{
    struct sim_disk *disk = sim_of(common);
    struct contents *contents = contents_of(disk, io->file);
    if (io->verb != DISK_SYNC)
        return transfer(disk, io);
    save(disk->open_files[io->file], contents->data, contents->bytes);
    return 0;
}

static void complete(struct sim_event *event)
{
    struct disk_io *io = event->subject;
    struct sim_disk *disk = sim_of(io->disk);
    if (io->verb == DISK_SYNC) {
        io->result = ++disk->sync_count == disk->failing_sync ? -EIO : 0;
        if (io->result == 0)
            save(disk->open_files[io->file], event->data, event->bytes);
    } else if (io->verb == DISK_WRITE) {
        io->result = ++disk->write_count == disk->failing_write ? -EIO : transfer(disk, io);
        sim_level_add(&disk->writes, -1);
    } else {
        io->result = transfer(disk, io);
        disk->bytes_read += io->parts[0].iov_len;
    }
    io->done(io);
}

static void sim_submit(struct disk *common, struct disk_io *io)
{
    static const enum sim_hold holds[] = { [DISK_WRITE] = HOLD_WRITES, [DISK_SYNC] = HOLD_SYNCS };
    struct sim_disk *disk = sim_of(common);
    const struct contents *contents = contents_of(disk, io->file);
    size_t saved = io->verb == DISK_SYNC ? contents->bytes : 0;
    io->disk = common;
    sim_level_add(&disk->writes, io->verb == DISK_WRITE);
    struct sim_event *event =
        sim_schedule(disk->node, holds[io->verb], IO_DELAY_NS, complete, io, saved);
    event->due_ns += io->verb == DISK_READ ? disk->read_delay_ns : 0;
    memcpy(event->data, contents->data, saved);
}

static int sim_make(struct disk *common, const char *path)
{
    if (look_up(sim_of(common), path) != NULL)
        return -EEXIST;
    struct sim_file *file = allocate(1, sizeof(*file));
    text_format(file->path, sizeof(file->path), "%s", path);
    resize(&file->live, 0);
    list_append(&sim_of(common)->files, &file->node);
    return 0;
}

static int sim_open(struct disk *common, const char *path, enum disk_access access)
{
    struct sim_disk *disk = sim_of(common);
    int file = 0;
    if (access == DISK_CREATE && sim_make(common, path) < 0)
        return -EEXIST;
    while (disk->open_files[file] != NULL)
        assert_true((size_t)++file < COUNT_OF(disk->open_files));
    disk->open_files[file] = look_up(disk, path);
    return disk->open_files[file] != NULL ? file : -ENOENT;
}

static void sim_close(struct disk *common, int file)
{
    assert_non_null(sim_of(common)->open_files[file]);
    sim_of(common)->open_files[file] = NULL;
}

static int sim_size(struct disk *common, int file, uint64_t *bytes)
{
    *bytes = contents_of(sim_of(common), file)->bytes;
    return 0;
}

static int sim_truncate(struct disk *common, int file, uint64_t bytes)
{
    resize(contents_of(sim_of(common), file), bytes);
    return 0;
}

static int sim_allocate(struct disk *common, int file, uint64_t bytes)
{
    if (sim_of(common)->segments_left == 0)
        return -ENOSPC;
    sim_of(common)->segments_left--;
    return sim_truncate(common, file, bytes);
}

static int sim_rename(struct disk *common, const char *from, const char *to)
{
    struct sim_file *file = look_up(sim_of(common), from);
    struct sim_file *replaced = to[0] != '\0' ? look_up(sim_of(common), to) : NULL;
    if (replaced != NULL)
        replaced->path[0] = '\0';
    if (file != NULL)
        text_format(file->path, sizeof(file->path), "%s", to);
    return file != NULL ? 0 : -ENOENT;
}

static int sim_unlink(struct disk *common, const char *path)
{
    return sim_rename(common, path, "");
}

static int sim_sync_folder(struct disk *common, const char *path)
{
    LIST_EACH(file, &sim_of(common)->files, struct sim_file, node)
        if (name_within(file->path, path) != NULL || name_within(file->durable_path, path) != NULL)
            memcpy(file->durable_path, file->path, sizeof(file->path));
    return 0;
}

/* Segments are made in the order of their names. */
static int sim_list(struct disk *common, const char *path, disk_visit_fn *visit, void *context)
{
    LIST_EACH(file, &sim_of(common)->files, struct sim_file, node)
        if (name_within(path_of(sim_of(common), file), path) != NULL)
            visit(name_within(path_of(sim_of(common), file), path), context);
    return 0;
}

void sim_disk_init(struct sim_disk *disk)
{
    static const struct disk_ops ops = {
        .submit = sim_submit,
        .perform = sim_perform,
        .open = sim_open,
        .close = sim_close,
        .size = sim_size,
        .allocate = sim_allocate,
        .truncate = sim_truncate,
        .rename = sim_rename,
        .unlink = sim_unlink,
        .make_folder = sim_make,
        .sync_folder = sim_sync_folder,
        .list = sim_list,
    };
    disk->disk.ops = &ops;
    disk->segments_left = UINT64_MAX;
    list_init(&disk->files);
}

void sim_disk_destroy(struct sim_disk *disk)
{
    for (size_t i = 0; i < COUNT_OF(disk->open_files); i++)
        assert_null(disk->open_files[i]);
    LIST_EACH(file, &disk->files, struct sim_file, node) {
        free(file->live.data);
        free(file->durable.data);
        free(file);
    }
}

uint64_t sim_disk_surviving_bytes(struct sim_disk *disk, bool *has_ended)
{
    struct folder folder;
    struct scan scan = { 0 };
    struct error err;
    disk->shows_only_durable = true;
    check_ok(folder_init(&folder, &disk->disk, LOG_DIR, "default", &err), &err);
    int status = scan_open(&scan, &folder, &err);
    if (status != -ENOENT) {
        check_ok(status, &err);
        while ((status = scan_next(&scan, &err)) == SCAN_BATCH)
            assert_generated(extent_data(&scan.batch.extents[0]), scan.batch.mark.offset,
                             scan.batch.bytes);
        assert_int_equal(status, SCAN_OVER);
        scan_close(&scan);
    }
    disk->shows_only_durable = false;
    if (has_ended != NULL)
        *has_ended = scan.has_ended;
    return scan.mark.offset;
}

void sim_disk_flip_bit(struct sim_disk *disk, const char *path, uint64_t offset)
{
    struct sim_file *file = look_up(disk, path);
    if (file == NULL || offset >= file->live.bytes)
        fail_with("%s has no byte %" PRIu64, path, offset);
    file->live.data[offset] ^= 1;
}
