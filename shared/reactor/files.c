#include "reactor/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/file.h"
#include "host/kernel.h"
#include "reactor/transfer.h"
#include "reactor/uring.h"
#include "reactor/workers.h"

#define OWN_THREADS_MAX 256

struct files {
    struct disk disk;
    struct core *core;
    struct uring *uring; /* NULL with the `threads` engine */
    bool direct;
    uint64_t boot;
    struct workers *workers; /* its own, or NULL for the core's helpers */
};

static struct files *files_of(struct disk *disk)
{
    return OWNER_OF(disk, struct files, disk);
}

static int checked(int status)
{
    return status < 0 ? -errno : status;
}

/* For a call that is safe to repeat. Network file systems and tmpfs let signals break into them. */
#define RETRIED(call) checked((int)TEMP_FAILURE_RETRY(call))

/*
 * Without O_DIRECT, a read reaches the disk only if the cached copy is dropped first. Only whole
 * pages are dropped, and a page may be larger than a block.
 */
static void bypass_cache(struct files *files, const struct disk_io *io)
{
    if (io->verb != DISK_READ || files->direct)
        return;
    uint64_t page_bytes = (uint64_t)getpagesize();
    uint64_t start = io->offset - io->offset % page_bytes;
    uint64_t end = align_up(io->offset + io->parts[0].iov_len, page_bytes);
    posix_fadvise(io->file, (off_t)start, (off_t)(end - start), POSIX_FADV_DONTNEED);
}

static int files_perform(struct disk *disk, struct disk_io *io)
{
    bypass_cache(files_of(disk), io);
    ssize_t moved = 0;
    do {
        if (io->verb == DISK_SYNC)
            moved = fdatasync(io->file);
        else if (io->verb == DISK_READ)
            moved = preadv(io->file, io->parts, (int)io->part_count, (off_t)io->offset);
        else
            moved = pwritev2(io->file, io->parts, (int)io->part_count, (off_t)io->offset,
                             io->is_durable ? RWF_DSYNC : 0);
    } while (!transfer_advance(io, moved < 0 ? -errno : moved));
    return io->result;
}

static void perform_job(struct job *job)
{
    struct disk_io *io = OWNER_OF(job, struct disk_io, job);
    files_perform(io->disk, io);
}

static void finish_job(struct job *job)
{
    struct disk_io *io = OWNER_OF(job, struct disk_io, job);
    io->done(io);
}

static void files_submit(struct disk *disk, struct disk_io *io)
{
    struct files *files = files_of(disk);
    io->disk = disk;
    if (files->uring != NULL) {
        bypass_cache(files, io);
        uring_submit(files->uring, io);
        return;
    }
    io->job = (struct job){ .work = perform_job, .done = finish_job };
    if (files->workers != NULL)
        workers_submit(files->workers, &io->job);
    else
        core_offload(files->core, &io->job);
}

static int files_open(struct disk *disk, const char *path, enum disk_access access)
{
    static const int flags[] = {
        [DISK_OPEN_READ] = O_RDONLY,
        [DISK_OPEN_WRITE] = O_RDWR,
        [DISK_CREATE] = O_RDWR | O_CREAT | O_EXCL,
    };
    int direct = files_of(disk)->direct ? O_DIRECT : 0;
    return RETRIED(open(path, flags[access] | direct | O_CLOEXEC, 0600));
}

static void files_close(struct disk *disk, int file)
{
    close(file);
}

static uint64_t read_ns(clockid_t clock)
{
    struct timespec now = { 0 };
    clock_gettime(clock, &now);
    return clock_ns(now);
}

static int files_stat(struct disk *disk, int file, struct disk_stat *stat)
{
    struct stat status;
    if (fstat(file, &status) < 0)
        return -errno;
    uint64_t now_ns = read_ns(CLOCK_REALTIME);
    stat->bytes = (uint64_t)status.st_size;
    stat->link_count = status.st_nlink;
    stat->age_ns = now_ns - min_u64(now_ns, clock_ns(status.st_mtim));
    return 0;
}

/* It asks for no times: that would flush NFS, and have a local disk record the next write's. */
static int files_find(struct disk *disk, const char *path, int file, uint64_t *bytes)
{
    struct statx named = { 0 };
    int status = RETRIED(statx(AT_FDCWD, path, 0, STATX_INO | STATX_SIZE, &named));
    struct statx held = named;
    if (status == 0 && file >= 0)
        status = RETRIED(statx(file, "", AT_EMPTY_PATH, STATX_INO, &held));
    if (status < 0)
        return status;
    *bytes = named.stx_size;
    bool is_same = named.stx_ino == held.stx_ino && named.stx_dev_major == held.stx_dev_major &&
                   named.stx_dev_minor == held.stx_dev_minor;
    return is_same ? 0 : -ESTALE;
}

static int files_set_age(struct disk *disk, const char *path, uint64_t age_ns)
{
    uint64_t now_ns = read_ns(CLOCK_REALTIME);
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
                                      clock_timespec(now_ns - min_u64(now_ns, age_ns)) };
    int fd = RETRIED(open(path, O_RDONLY | O_CLOEXEC));
    if (fd < 0)
        return fd;
    int status = checked(futimens(fd, times));
    if (status == 0)
        status = checked(fsync(fd));
    close(fd);
    return status;
}

static struct disk_clock files_read_clock(struct disk *disk)
{
    uint64_t now_ns = read_ns(CLOCK_REALTIME);
    uint64_t uptime_ns = read_ns(CLOCK_BOOTTIME);
    return (struct disk_clock){ files_of(disk)->boot, now_ns - uptime_ns, uptime_ns };
}

static int files_truncate(struct disk *disk, int file, uint64_t bytes)
{
    return RETRIED(ftruncate(file, (off_t)bytes));
}

static int files_allocate(struct disk *disk, int file, uint64_t bytes)
{
    int status = RETRIED(fallocate(file, 0, 0, (off_t)bytes));
    /* Where blocks cannot be reserved (ZFS, NFS 3), a fixed size still keeps writes parallel. */
    return status == -EOPNOTSUPP || status == -ENOSYS ? files_truncate(disk, file, bytes) : status;
}

static int files_rename(struct disk *disk, const char *from, const char *to)
{
    return checked(rename(from, to));
}

static int files_unlink(struct disk *disk, const char *path)
{
    return checked(remove(path));
}

static int files_make_folder(struct disk *disk, const char *path)
{
    return checked(mkdir(path, 0700));
}

static int files_make_private(struct disk *disk, const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return -errno;
    if (S_ISLNK(status.st_mode) || (status.st_mode & S_ISVTX) != 0 ||
        (status.st_mode & (S_IRWXG | S_IRWXO)) == 0)
        return 0;
    int fd = RETRIED(open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (fd < 0)
        return fd;
    int result = checked(fchmod(fd, S_ISDIR(status.st_mode) ? 0700 : 0600));
    close(fd);
    return result;
}

static int files_sync_folder(struct disk *disk, const char *path)
{
    int fd = RETRIED(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (fd < 0)
        return fd;
    int status = checked(fsync(fd));
    close(fd);
    return status;
}

static int files_list(struct disk *disk, const char *path, disk_visit_fn *visit, void *context)
{
    struct dirent **entries = NULL;
    int count = checked(scandir(path, &entries, NULL, alphasort));
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            visit(entries[i]->d_name, context);
        free(entries[i]);
    }
    free(entries);
    return count < 0 ? count : 0;
}

static const struct disk_ops files_ops = {
    .submit = files_submit,
    .perform = files_perform,
    .open = files_open,
    .close = files_close,
    .stat = files_stat,
    .find = files_find,
    .set_age = files_set_age,
    .read_clock = files_read_clock,
    .allocate = files_allocate,
    .truncate = files_truncate,
    .rename = files_rename,
    .unlink = files_unlink,
    .make_folder = files_make_folder,
    .make_private = files_make_private,
    .sync_folder = files_sync_folder,
    .list = files_list,
};

int files_create(struct disk **out, struct core *core, enum io_engine engine, bool direct,
                 struct error *err)
{
    struct uring *uring = NULL;
    struct files *files = malloc(sizeof(*files));
    if (files == NULL)
        return error_no_memory(err);
    if (engine == ENGINE_IO_URING && uring_create(&uring, core, err) < 0) {
        free(files);
        return error_code(err);
    }
    *files = (struct files){ { &files_ops }, core, uring, direct, kernel_boot_id(), NULL };
    *out = &files->disk;
    return 0;
}

int files_isolate(struct disk *disk, struct error *err)
{
    struct files *files = files_of(disk);
    if (files->uring == NULL)
        return workers_create(&files->workers, files->core, OWN_THREADS_MAX, WORKERS_FINISH, err);
    uring_isolate(files->uring);
    return 0;
}

void files_destroy(struct disk *disk)
{
    struct files *files = files_of(disk);
    if (files->workers != NULL)
        workers_destroy(files->workers);
    if (files->uring != NULL)
        uring_destroy(files->uring);
    free(files);
}

int files_choose_engine(enum io_engine *engine, struct error *why_not)
{
    why_not->code = 0;
    if (*engine == ENGINE_THREADS)
        return 0;
    bool works = uring_probe(why_not) == 0;
    if (!works && *engine == ENGINE_IO_URING)
        return error_code(why_not);
    *engine = works ? ENGINE_IO_URING : ENGINE_THREADS;
    return 0;
}

/* A folder survives a power cut only once its parent has been synced. */
static int make_folders(const char *path, mode_t mode)
{
    char copy[PATH_MAX];
    if (access(path, F_OK) == 0)
        return 0;
    if (errno != ENOENT)
        return -errno;
    const char *parent = dirname(text_format(copy, sizeof(copy), "%s", path));
    int status = strcmp(parent, path) == 0 ? -ENOENT : make_folders(parent, 0750);
    if (status == 0)
        status = checked(mkdir(path, mode));
    return status == 0 || status == -EEXIST ? files_sync_folder(NULL, parent) : status;
}

/* Some file systems accept O_DIRECT, and then buffer whatever is not aligned as they ask. */
static struct direct_io try_direct(int fd)
{
    struct direct_io direct = { .works = true };
#ifdef STATX_DIOALIGN
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
        (status.stx_mask & STATX_DIOALIGN) != 0) {
        direct.alignment = max_u64(status.stx_dio_mem_align, status.stx_dio_offset_align);
        direct.works = direct.alignment > 0 && direct.alignment <= BLOCK_BYTES;
    }
#endif
    direct.works = direct.works && fcntl(fd, F_SETFL, O_DIRECT) == 0;
    return direct;
}

/* Address, offset and length are aligned to a block and nothing larger, as the log's are. */
static bool takes_a_block(int fd)
{
    static _Alignas(BLOCK_BYTES) uint8_t blocks[2 * BLOCK_BYTES];
    const uint8_t *block = (uintptr_t)blocks % sizeof(blocks) == 0 ? blocks + BLOCK_BYTES : blocks;
    /* A full disk still takes O_DIRECT; only EINVAL says that this file system does not. */
    return RETRIED(pwrite(fd, block, BLOCK_BYTES, BLOCK_BYTES)) != -EINVAL;
}

/* A disk with no room for a new file must not keep its log from being read. */
static bool probe_lock(const char *folder, struct direct_io *direct)
{
    char path[PATH_MAX];
    int fd = open(text_format(path, sizeof(path), "%s/" LOCK_NAME, folder), O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return false;
    *direct = try_direct(fd);
    close(fd);
    return true;
}

static int write_probe(const char *folder, struct direct_io *direct, struct error *err)
{
    char path[PATH_MAX];
    if (path_format(path, err, "%s/.probe-XXXXXX", folder) < 0)
        return error_code(err);
    int fd = checked(mkostemp(path, O_CLOEXEC));
    if (fd < 0)
        return disk_is_short(fd) && probe_lock(folder, direct) ? 0 : fd;
    unlink(path);
    *direct = try_direct(fd);
    direct->works = direct->works && takes_a_block(fd);
    close(fd);
    return 0;
}

int files_probe(const char *folder, bool create, struct direct_io *direct, struct error *err)
{
    char copy[PATH_MAX];
    if (path_format(copy, err, "%s", folder) < 0)
        return error_code(err);
    int status = create ? make_folders(folder, 0700) : 0;
    if (status == 0)
        status = write_probe(path_nearest_existing(copy), direct, err);
    if (status == 0)
        return 0;
    return error_set(
        err, status, "cannot write to the log folder %s: %s; %s", folder, strerror(-status),
        status == -EROFS ? READ_ONLY_REMEDY : "choose a folder that this user can write");
}

struct disk_space files_space(const char *folder)
{
    struct statvfs space;
    if (statvfs(folder, &space) < 0 || space.f_blocks == 0 || space.f_frsize == 0)
        return (struct disk_space){ SPACE_UNKNOWN, SPACE_UNKNOWN };
    bool has_no_inode = space.f_files > 0 && space.f_favail == 0;
    return (struct disk_space){ has_no_inode ? 0 : (uint64_t)space.f_bavail * space.f_frsize,
                                (uint64_t)space.f_blocks * space.f_frsize };
}

int files_lock(const char *folder, struct error *err)
{
    char path[PATH_MAX];
    if (path_format(path, err, "%s/" LOCK_NAME, folder) < 0)
        return error_code(err);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(err, -errno, "cannot open %s", path);
    int status = file_lock(fd);
    if (status == -EBUSY) {
        close(fd);
        return error_set(err, -EBUSY,
                         "another broker is using %s; stop it, or choose another folder", folder);
    }
    if (status < 0)
        diag_warning("cannot lock %s: %s; make sure that no other broker uses that folder", path,
                     strerror(-status));
    return fd;
}
