/*
 * A simulated file system. Each file has the contents and name that programs see, and those that a
 * power cut is sure to leave. A sync saves only what had been written when it was submitted.
 */
#include "sim/disk.h"

#include "daemon/allocate.h"

#define IO_DELAY_NS (500 * MICROSECOND)

static struct sim_mount *mount_of(struct disk *disk)
{
    return OWNER_OF(disk, struct sim_mount, disk);
}

static uint64_t wall_ns(const struct sim_disk *disk)
{
    return disk->sim->now_ns + disk->wall_offset_ns;
}

static bool is_dead(const struct sim_mount *mount)
{
    return mount->core != NULL && mount->core->node->is_dead;
}

static const char *path_of(const struct sim_mount *mount, const struct sim_file *file)
{
    return mount->shows_only_durable ? file->durable_path : file->path;
}

static struct sim_file *file_of(struct sim_mount *mount, int file)
{
    assert_non_null(mount->open_files[file]);
    return mount->open_files[file];
}

static struct contents *contents_of(struct sim_mount *mount, int file)
{
    return mount->shows_only_durable ? &file_of(mount, file)->durable : &file_of(mount, file)->live;
}

static struct sim_file *find(struct sim_mount *mount, const char *path, size_t length)
{
    LIST_EACH(file, &mount->device->files, struct sim_file, node)
        if (strncmp(path_of(mount, file), path, length) == 0 &&
            path_of(mount, file)[length] == '\0')
            return file;
    return NULL;
}

/* A file is lost with its folder. */
struct sim_file *sim_look_up(struct sim_mount *mount, const char *path)
{
    size_t parent = (size_t)(strrchr(path, '/') - path);
    if (parent != strlen(SIM_LOG_DIR) && find(mount, path, parent) == NULL)
        return NULL;
    return find(mount, path, strlen(path));
}

const char *sim_name_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    bool is_within = strncmp(path, folder, length) == 0 && path[length] == '/' &&
                     !strchr(path + length + 1, '/');
    return is_within ? path + length + 1 : NULL;
}

void contents_resize(struct contents *contents, uint64_t bytes)
{
    contents->data = reallocate(contents->data, bytes, 1);
    if (bytes > contents->bytes)
        memset(contents->data + contents->bytes, 0, bytes - contents->bytes);
    contents->bytes = bytes;
}

void contents_assign(struct contents *contents, const uint8_t *data, uint64_t bytes)
{
    contents_resize(contents, bytes);
    memcpy(contents->data, data, bytes);
}

void sim_persist(struct sim_file *file, const uint8_t *data, uint64_t bytes)
{
    uint64_t kept = min_u64(file->checked.bytes, file->durable.bytes);
    if (kept != min_u64(file->checked.bytes, bytes) ||
        memcmp(file->durable.data, data, kept) != 0) {
        file->checked = (struct checked_part){ 0 };
        kept = 0;
    }
    contents_resize(&file->durable, bytes);
    memcpy(file->durable.data + kept, data + kept, bytes - kept);
}

void sim_persist_name(struct sim_file *file)
{
    if (strcmp(file->durable_path, file->path) != 0)
        file->checked = (struct checked_part){ 0 };
    memcpy(file->durable_path, file->path, sizeof(file->path));
}

uint64_t sim_disk_used_bytes(const struct sim_disk *disk)
{
    uint64_t bytes = 0;
    LIST_EACH(file, &disk->files, struct sim_file, node)
        bytes += file->path[0] != '\0' || file->open_count > 0 ? file->live.bytes : 0;
    return bytes;
}

static int grow(struct sim_mount *mount, struct contents *contents, uint64_t bytes)
{
    const struct sim_disk *disk = mount->device;
    if (bytes <= contents->bytes)
        return 0;
    if (sim_disk_used_bytes(disk) + bytes - contents->bytes > disk->capacity_bytes)
        return -ENOSPC;
    contents_resize(contents, bytes);
    return 0;
}

/* Every blocking call that changes something may be where the broker dies, or the disk fails. */
static int enter(struct sim_mount *mount)
{
    struct sim_disk *disk = mount->device;
    if (!is_dead(mount) && ++disk->call_count == disk->fatal_call)
        sim_crash(mount->core->node, disk->fatal_crash);
    return is_dead(mount) || disk->call_count == disk->failing_call ? -EIO : 0;
}

/* Every block of a segment is written once, zeros before that aside, and only after its name is
 * durable. */
static void note_written(struct sim_file *file, uint64_t offset, uint64_t bytes, bool is_zeros)
{
    assert_string_equal(file->path, file->durable_path);
    for (uint64_t block = offset / BLOCK_BYTES; block < (offset + bytes) / BLOCK_BYTES; block++) {
        if (block >= file->written.bytes)
            contents_resize(&file->written, 2 * block + 1);
        assert_int_equal(file->written.data[block], 0);
        file->written.data[block] = !is_zeros;
    }
}

static bool read_fails(struct sim_disk *disk)
{
    return ++disk->read_count >= disk->failing_read && disk->failing_read != 0 &&
           disk->read_count - disk->failing_read < disk->failing_read_count;
}

int sim_transfer(struct sim_mount *mount, const struct disk_io *io)
{
    struct sim_file *file = file_of(mount, io->file);
    struct contents *contents = contents_of(mount, io->file);
    bool is_segment = strstr(file->path, ".segment") != NULL;
    uint64_t offset = io->offset;
    if (io->verb == DISK_WRITE && is_segment && mount->device->refuses_writes)
        return -ENOSPC;
    if (io->verb == DISK_READ && mount->core != NULL && read_fails(mount->device))
        return -EIO;
    for (const struct iovec *part = io->parts; part < io->parts + io->part_count;
         offset += part++->iov_len) {
        assert_int_equal((offset | part->iov_len | (uintptr_t)part->iov_base) % BLOCK_BYTES, 0);
        if (io->verb == DISK_READ && offset + part->iov_len > contents->bytes)
            return -ENODATA;
        if (io->verb == DISK_READ && mount->core != NULL && file->bad_byte > offset &&
            file->bad_byte <= offset + part->iov_len)
            return -EIO;
        if (grow(mount, contents, offset + part->iov_len) < 0)
            return -ENOSPC;
        uint8_t *stored = contents->data + offset;
        if (io->verb == DISK_READ) {
            memcpy(part->iov_base, stored, part->iov_len);
            continue;
        }
        if (is_segment)
            note_written(file, offset, part->iov_len, io->is_zeros);
        mount->device->bytes_in_place +=
            sim_is_landing(mount->device->sim, part->iov_base) ? part->iov_len : 0;
        memcpy(stored, part->iov_base, part->iov_len);
        file->written_ns = wall_ns(mount->device);
    }
    return 0;
}

static int sim_perform(struct disk *disk, struct disk_io *io)
{
    struct sim_mount *mount = mount_of(disk);
    if (io->verb == DISK_READ && mount->core != NULL)
        mount->device->bytes_scanned += io->parts[0].iov_len;
    if (io->verb == DISK_READ)
        return is_dead(mount) ? -EIO : sim_transfer(mount, io);
    struct sim_file *file = file_of(mount, io->file);
    int status = enter(mount);
    if (io->verb == DISK_WRITE)
        return status < 0 ? status : sim_transfer(mount, io);
    if (status == 0)
        sim_persist(file, file->live.data, file->live.bytes);
    else if (!is_dead(mount))
        sim_lose_unsynced(mount->device->sim, file);
    return status < 0 ? mount->device->sync_error : 0;
}

static uint64_t end_of(const struct disk_io *io)
{
    uint64_t end = io->offset;
    for (unsigned i = 0; i < io->part_count; i++)
        end += io->parts[i].iov_len;
    return end;
}

static int complete_sync(struct sim_mount *mount, const struct sim_event *event)
{
    struct sim_disk *disk = mount->device;
    const struct disk_io *io = event->subject;
    struct sim_file *file = file_of(mount, io->file);
    disk->failing_sync += disk->spares_durable_writes && io->is_durable;
    if (++disk->sync_count == disk->failing_sync) {
        if (io->is_durable) /* so it may be made again */
            memset(file->written.data + io->offset / BLOCK_BYTES, 0,
                   (end_of(io) - io->offset) / BLOCK_BYTES);
        sim_lose_unsynced(mount->device->sim, file);
        return disk->sync_error;
    }
    sim_persist(file, event->data, event->bytes);
    return 0;
}

static void sim_submit(struct disk *disk, struct disk_io *io);

static bool is_record_write(const struct disk_io *io)
{
    return io->verb == DISK_WRITE && !io->is_zeros;
}

static void complete(struct sim_event *event)
{
    struct disk_io *io = event->subject;
    struct sim_mount *mount = mount_of(io->disk);
    struct sim_disk *disk = mount->device;
    sim_level_add(&disk->writes, -is_record_write(io));
    if (is_dead(mount)) {
        io->result = -EIO;
    } else if (io->verb == DISK_SYNC) {
        io->result = complete_sync(mount, event);
    } else if (io->is_zeros) {
        io->result = sim_transfer(mount, io);
        disk->zeros_count++;
    } else if (io->verb == DISK_WRITE) {
        io->result = ++disk->write_count == disk->failing_write ? -EIO : sim_transfer(mount, io);
    } else {
        io->result = sim_transfer(mount, io);
        disk->bytes_read += io->parts[0].iov_len;
    }
    if (io->verb == DISK_WRITE && io->is_durable && io->result == 0) {
        disk->durable_write_count++;
        io->verb = DISK_SYNC;
        sim_submit(io->disk, io);
        return;
    }
    if (io->is_durable)
        io->verb = DISK_WRITE;
    io->done(io);
}

/* A write that syncs itself does nothing for any other. */
static void keep_only_own_bytes(uint8_t *saved, uint64_t bytes, const struct sim_file *file,
                                const struct disk_io *io)
{
    uint64_t before = min_u64(io->offset, min_u64(bytes, file->durable.bytes));
    memset(saved, 0, min_u64(io->offset, bytes));
    memcpy(saved, file->durable.data, before);
    if (end_of(io) < bytes)
        memset(saved + end_of(io), 0, bytes - end_of(io));
}

static void sim_submit(struct disk *disk, struct disk_io *io)
{
    static const enum sim_hold holds[] = {
        [DISK_READ] = HOLD_READS, [DISK_WRITE] = HOLD_WRITES, [DISK_SYNC] = HOLD_SYNCS
    };
    struct sim_mount *mount = mount_of(disk);
    struct sim_disk *device = mount->device;
    const struct contents *contents = contents_of(mount, io->file);
    size_t saved = io->verb == DISK_SYNC ? contents->bytes : 0;
    io->disk = disk;
    sim_level_add(&device->writes, is_record_write(io));
    struct sim_event *event =
        sim_schedule(mount->core, holds[io->verb], IO_DELAY_NS, complete, io, saved);
    event->due_ns += io->verb == DISK_READ ? device->read_delay_ns : 0;
    if (is_record_write(io) && device->write_delay_ns > 0)
        device->free_at_ns = event->due_ns =
            max_u64(event->due_ns, device->free_at_ns) + device->write_delay_ns;
    memcpy(event->data, contents->data, saved);
    if (io->verb == DISK_SYNC && io->is_durable)
        keep_only_own_bytes(event->data, saved, file_of(mount, io->file), io);
}

struct sim_file *sim_add_file(struct sim_disk *disk, const char *path)
{
    struct sim_file *file = allocate(1, sizeof(*file));
    text_format(file->path, sizeof(file->path), "%s", path);
    file->written_ns = wall_ns(disk);
    contents_resize(&file->live, 0);
    contents_resize(&file->durable, 0);
    list_append(&disk->files, &file->node);
    return file;
}

static int sim_make(struct disk *disk, const char *path)
{
    struct sim_mount *mount = mount_of(disk);
    int status = enter(mount);
    if (status < 0 || sim_look_up(mount, path) != NULL)
        return status < 0 ? status : -EEXIST;
    sim_add_file(mount->device, path);
    return 0;
}

static int sim_open(struct disk *disk, const char *path, enum disk_access access)
{
    struct sim_mount *mount = mount_of(disk);
    if (access == DISK_CREATE && mount->device->create_error != 0)
        return mount->device->create_error;
    int file = access == DISK_CREATE ? sim_make(disk, path) : 0;
    if (file < 0)
        return file;
    while (mount->open_files[file] != NULL)
        assert_true((size_t)++file < COUNT_OF(mount->open_files));
    if ((mount->open_files[file] = sim_look_up(mount, path)) == NULL)
        return -ENOENT;
    mount->open_files[file]->open_count++;
    return file;
}

static void sim_close(struct disk *disk, int file)
{
    file_of(mount_of(disk), file)->open_count--;
    mount_of(disk)->open_files[file] = NULL;
}

static int sim_stat(struct disk *disk, int file, struct disk_stat *stat)
{
    struct sim_mount *mount = mount_of(disk);
    stat->bytes = contents_of(mount, file)->bytes;
    stat->link_count = 1;
    stat->age_ns =
        wall_ns(mount->device) - min_u64(wall_ns(mount->device), file_of(mount, file)->written_ns);
    return 0;
}

static int sim_set_age(struct disk *disk, const char *path, uint64_t age_ns)
{
    struct sim_mount *mount = mount_of(disk);
    int status = enter(mount);
    if (status == 0)
        sim_look_up(mount, path)->written_ns = wall_ns(mount->device) - age_ns;
    return status;
}

static struct disk_clock sim_read_clock(struct disk *disk)
{
    const struct sim_disk *device = mount_of(disk)->device;
    uint64_t booted_ns = device->booted_ns;
    return (struct disk_clock){ booted_ns, booted_ns + device->wall_offset_ns,
                                device->sim->now_ns - booted_ns };
}

static int sim_find(struct disk *disk, const char *path, int file, uint64_t *bytes)
{
    struct sim_mount *mount = mount_of(disk);
    const struct sim_file *found = sim_look_up(mount, path);
    if (found == NULL)
        return -ENOENT;
    *bytes = found->live.bytes;
    return file < 0 || found == file_of(mount, file) ? 0 : -ESTALE;
}

static int sim_truncate(struct disk *disk, int file, uint64_t bytes)
{
    int status = enter(mount_of(disk));
    if (status == 0)
        contents_resize(contents_of(mount_of(disk), file), bytes);
    return status;
}

static int sim_allocate(struct disk *disk, int file, uint64_t bytes)
{
    struct sim_mount *mount = mount_of(disk);
    int status = enter(mount);
    if (status == 0 && (status = grow(mount, contents_of(mount, file), bytes)) == 0)
        mount->device->segments_made++;
    return status;
}

static bool is_being_read(struct sim_mount *mount, const struct sim_file *file)
{
    LIST_EACH(event, &mount->device->sim->events, struct sim_event, node)
        if (event->at == mount->core->node && event->kind == HOLD_READS &&
            file_of(&event->core->mount, ((struct disk_io *)event->subject)->file) == file)
            return true;
    return false;
}

static int sim_rename(struct disk *disk, const char *from, const char *to)
{
    struct sim_mount *mount = mount_of(disk);
    int status = enter(mount);
    struct sim_file *file = sim_look_up(mount, from);
    if (status < 0 || file == NULL)
        return status < 0 ? status : -ENOENT;
    /* A segment may be written anew, so none may go while it is being read. */
    assert_true(!is_being_read(mount, file));
    contents_resize(&file->written, 0);
    struct sim_file *replaced = to[0] != '\0' ? sim_look_up(mount, to) : NULL;
    if (replaced != NULL) {
        replaced->path[0] = '\0';
        replaced->was_replaced = true;
    }
    text_format(file->path, sizeof(file->path), "%s", to);
    return 0;
}

static int sim_unlink(struct disk *disk, const char *path)
{
    return sim_rename(disk, path, "");
}

/* The simulator has one user. */
static int sim_make_private(struct disk *disk, const char *path)
{
    return 0;
}

static int sim_sync_folder(struct disk *disk, const char *path)
{
    int status = enter(mount_of(disk));
    LIST_EACH(file, &mount_of(disk)->device->files, struct sim_file, node)
        if (status == 0 && (sim_name_within(file->path, path) != NULL ||
                            sim_name_within(file->durable_path, path) != NULL))
            sim_persist_name(file);
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* The names are copied first, since a visitor may change the folder. */
static int sim_list(struct disk *disk, const char *path, disk_visit_fn *visit, void *context)
{
    struct sim_mount *mount = mount_of(disk);
    char(*names)[SIM_PATH_BYTES] = NULL;
    size_t count = 0;
    LIST_EACH(file, &mount->device->files, struct sim_file, node)
        count++;
    names = allocate(count + 1, sizeof(*names));
    count = 0;
    LIST_EACH(file, &mount->device->files, struct sim_file, node) {
        const char *name = sim_name_within(path_of(mount, file), path);
        if (name != NULL && name[0] != '.')
            memcpy(names[count++], name, strlen(name) + 1);
    }
    mount->device->names_listed += mount->core != NULL ? count : 0;
    qsort(names, count, sizeof(*names), compare_names);
    for (size_t i = 0; i < count; i++)
        visit(names[i], context);
    free(names);
    return 0;
}

void sim_mount_init(struct sim_mount *mount, struct sim_disk *device, struct sim_core *core)
{
    static const struct disk_ops ops = {
        .submit = sim_submit,
        .perform = sim_perform,
        .open = sim_open,
        .close = sim_close,
        .stat = sim_stat,
        .find = sim_find,
        .set_age = sim_set_age,
        .read_clock = sim_read_clock,
        .allocate = sim_allocate,
        .truncate = sim_truncate,
        .rename = sim_rename,
        .unlink = sim_unlink,
        .make_folder = sim_make,
        .make_private = sim_make_private,
        .sync_folder = sim_sync_folder,
        .list = sim_list,
    };
    *mount = (struct sim_mount){ .disk.ops = &ops, .device = device, .core = core };
}

void sim_mount_lock(struct sim_mount *mount)
{
    static const char path[] = SIM_LOG_DIR "/" LOCK_NAME;
    if (sim_look_up(mount, path) == NULL)
        sim_persist_name(sim_add_file(mount->device, path));
    mount->lock_file = sim_open(&mount->disk, path, DISK_OPEN_WRITE);
}

void sim_disk_init(struct sim_disk *disk, struct sim *sim)
{
    disk->sim = sim;
    disk->sync_error = -EIO;
    disk->wall_offset_ns = 1000000000 * SECOND;
    disk->failing_read_count = 1;
    disk->capacity_bytes = UINT64_MAX;
    list_init(&disk->files);
}

void sim_disk_destroy(struct sim_disk *disk)
{
    LIST_EACH(file, &disk->files, struct sim_file, node) {
        assert_int_equal(file->open_count, 0);
        free(file->live.data);
        free(file->durable.data);
        free(file->written.data);
        free(file);
    }
}
