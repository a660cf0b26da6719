#include "payload/outfile.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/diag.h"
#include "base/file.h"
#include "base/units.h"
#include "payload/outmode.h"

#define POSITION_DIGITS 20
#define SERIES_ATTRIBUTE "user.weir.series"
#define START_OVER \
    "restore it, start again with receiver.from = start, or choose another receiver.name"

/* What is known of an open file. */
struct facts {
    uint64_t bytes;
    uint64_t identity; /* never 0 */
    bool is_device;
};

bool outfile_rotates(const struct receiver_conf *conf)
{
    return conf->rotate[0] != '\0';
}

int outfile_refuse_foreign(const char *path, struct error *err)
{
    return error_set(err, -ERROR_CONFLICT,
                     "%s already holds data; move it away, or set receiver.overwrite = true", path);
}

static int name_file(const struct outfile *file, uint64_t position, char path[PATH_MAX],
                     struct error *err)
{
    if (!outfile_rotates(file->conf))
        return path_format(path, err, "%s", file->conf->output);
    return path_format(path, err, "%s.%0*" PRIu64, file->conf->output, POSITION_DIGITS, position);
}

/* A file system without locks cannot say that the file is taken, and is not refused for that. */
static int open_locked(const struct outfile *file, const char *path, int flags, struct error *err)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | flags, outmode_of_file(path, file->content));
    if (fd < 0)
        return error_system(err, -errno, "cannot open %s", path);
    if (file_lock(fd) != -EBUSY)
        return fd;
    close(fd);
    return error_set(err, -ERROR_CONFLICT, "another receiver is writing %s; give each its own file",
                     path);
}

static int learn(const struct outfile *file, struct facts *facts, struct error *err)
{
    struct stat status;
    uint64_t identity = 0;
    off_t end = lseek(file->fd, 0, SEEK_END);
    if (end < 0 || fstat(file->fd, &status) < 0)
        return error_system(err, -errno, "cannot examine %s", file->path);
    int code = file_identity(file->fd, &identity);
    if (code < 0)
        return error_system(err, code, "cannot examine %s", file->path);
    *facts = (struct facts){ (uint64_t)end, identity | 1, S_ISBLK(status.st_mode) };
    return 0;
}

/* The cursor will name this file at this length, so both must outlast a power cut. */
static int cut(struct outfile *file, const struct facts *facts, struct error *err)
{
    off_t bytes = (off_t)file->bookmark.file_bytes;
    file->bookmark.file_identity = facts->identity;
    file->begun_ns = clock_now_ns();
    if (outmode_narrow(file->fd, file->path, file->content, err) < 0)
        return error_code(err);
    if (outfile_rotates(file->conf))
        fsetxattr(file->fd, SERIES_ATTRIBUTE, &file->bookmark.series, sizeof(file->bookmark.series),
                  0);
    if ((!facts->is_device && facts->bytes > (uint64_t)bytes && ftruncate(file->fd, bytes) < 0) ||
        lseek(file->fd, bytes, SEEK_SET) < 0 || fsync(file->fd) < 0)
        return error_system(err, -errno, "cannot write %s", file->path);
    int status = file_sync_name(file->fd, file->path);
    if (status < 0)
        return error_system(err, status, "cannot sync the folder of %s", file->path);
    return facts->is_device ? 0 : outwatch_begin(&file->watch, file->fd, file->path, true, err);
}

/* Where a file system has no attributes, the files after one that is ours count as ours. */
static bool is_of_series(const char *path, uint32_t series)
{
    uint32_t found = 0;
    return series != 0 &&
           (getxattr(path, SERIES_ATTRIBUTE, &found, sizeof(found)) < 0 ? errno == ENOTSUP
                                                                        : found == series);
}

static int remove_file(const struct outfile *file, const char *path, uint32_t series,
                       struct error *err)
{
    struct stat status;
    if (!file->conf->overwrite && !is_of_series(path, series) && stat(path, &status) == 0 &&
        status.st_size > 0)
        return outfile_refuse_foreign(path, err);
    diag_info("removing %s, which is to be written anew", path);
    int fd = open_locked(file, path, 0, err);
    if (fd < 0)
        return fd;
    int code = unlink(path) < 0 ? -errno : 0;
    close(fd);
    return code == 0 ? 0 : error_system(err, code, "cannot remove %s", path);
}

/* Makes way for the files of the series that come after the one at `position`. */
static int remove_later_files(const struct outfile *file, uint64_t position, uint32_t series,
                              struct error *err)
{
    char copy[PATH_MAX];
    char path[PATH_MAX];
    if (!outfile_rotates(file->conf))
        return 0;
    const char *slash = strrchr(file->conf->output, '/');
    const char *stem = slash != NULL ? slash + 1 : file->conf->output;
    size_t length = strlen(stem);
    DIR *folder = opendir(dirname(text_format(copy, sizeof(copy), "%s", file->conf->output)));
    if (folder == NULL)
        return error_system(err, -errno, "cannot list the folder of %s", file->conf->output);
    int status = 0;
    for (struct dirent *entry = NULL; status == 0 && (entry = readdir(folder)) != NULL;) {
        if (strncmp(entry->d_name, stem, length) != 0 || entry->d_name[length] != '.')
            continue;
        const char *digits = entry->d_name + length + 1;
        uint64_t found = strtoull(digits, NULL, 10);
        if (strspn(digits, "0123456789") == POSITION_DIGITS && digits[POSITION_DIGITS] == '\0' &&
            found > position && (status = name_file(file, found, path, err)) == 0)
            status = remove_file(file, path, series, err);
    }
    closedir(folder);
    return status;
}

/* `facts->identity` stays 0 if the file is missing, and is not to be made. */
static int open_file(struct outfile *file, uint64_t position, int flags, struct facts *facts,
                     struct error *err)
{
    *facts = (struct facts){ 0 };
    if (name_file(file, position, file->path, err) < 0)
        return error_code(err);
    if (file->fd < 0 && (file->fd = open_locked(file, file->path, flags, err)) < 0)
        return file->fd == -ENOENT && flags == 0 ? 0 : error_code(err);
    return learn(file, facts, err);
}

static int begin_afresh(struct outfile *file, uint64_t position, struct error *err)
{
    struct facts facts;
    if (remove_later_files(file, position, 0, err) < 0 ||
        open_file(file, position, O_CREAT, &facts, err) < 0)
        return error_code(err);
    if (facts.bytes > 0 && !file->conf->overwrite)
        return outfile_refuse_foreign(file->path, err);
    file->bookmark =
        (struct bookmark){ .file_position = position, .series = (uint32_t)facts.identity };
    return cut(file, &facts, err);
}

static int check_contents(const struct outfile *file, const struct output_start *start,
                          struct error *err)
{
    const struct bookmark *bookmark = &start->bookmark;
    uint32_t checksum = 0;
    if (bookmark->file_bytes >= GIB)
        diag_info("checking %s of %s against the cursor", format_size(bookmark->file_bytes).text,
                  file->path);
    int status = outwatch_read_back(file->fd, 0, bookmark->file_bytes, &checksum);
    if (status < 0)
        return error_system(err, status, "cannot read %s", file->path);
    if (checksum == bookmark->checksum)
        return 0;
    return error_set(
        err, -ERROR_CONFLICT,
        "%s does not hold what this receiver wrote before its cursor at %s; " START_OVER,
        file->path, format_mark(start->mark).text);
}

/* A copy of the file will do, but what lies past the cursor is ours only in the file itself. */
static int resume(struct outfile *file, const struct output_start *start, struct error *err)
{
    const struct bookmark *bookmark = &start->bookmark;
    struct facts facts;
    if (open_file(file, bookmark->file_position, 0, &facts, err) < 0)
        return error_code(err);
    bool is_ours = facts.identity == bookmark->file_identity;
    if (!is_ours && start->mark.position == 0)
        return begin_afresh(file, 0, err);
    if (facts.bytes == 0 && (bookmark->file_bytes > 0 || !is_ours))
        return output_refuse_tail(file->path, facts.identity == 0 ? "missing" : "empty",
                                  start->mark, err);
    if (facts.bytes < bookmark->file_bytes)
        return error_set(err, -ERROR_CONFLICT,
                         "%s is shorter now, but this receiver's output held %" PRIu64
                         " bytes at its cursor at %s; " START_OVER,
                         file->path, bookmark->file_bytes, format_mark(start->mark).text);
    bool may_cut = is_ours || file->conf->overwrite;
    if (check_contents(file, start, err) < 0)
        return error_code(err);
    if (facts.bytes > bookmark->file_bytes && !may_cut && !facts.is_device)
        return error_set(err, -ERROR_CONFLICT,
                         "%s goes on past the cursor, and is not the file that this receiver "
                         "began; set receiver.overwrite = true to cut it back",
                         file->path);
    file->bookmark = *bookmark;
    if (remove_later_files(file, bookmark->file_position, is_ours ? bookmark->series : 0, err) < 0)
        return error_code(err);
    return cut(file, &facts, err);
}

int outfile_begin(struct outfile *file, const struct output_start *start, struct error *err)
{
    bool is_from_folder = bookmark_is_of_folder(&start->bookmark);
    file->content = start->content;
    if (start->is_at_cursor && start->bookmark.file_identity != 0 && !is_from_folder)
        return resume(file, start, err);
    if (!start->is_at_cursor || start->mark.position == 0)
        return begin_afresh(file, start->mark.position, err);
    return error_set(err, -ERROR_CONFLICT,
                     "this receiver's cursor at %s is from a %s, so %s would lack what came "
                     "before; set receiver.from to start, or to %" PRIu64,
                     format_mark(start->mark).text, is_from_folder ? "folder" : "pipe",
                     file->conf->output, start->mark.position);
}

uint64_t outfile_room(const struct outfile *file)
{
    const struct rotation_conf *rotation = &file->rotation;
    if (rotation->age_ns != FOREVER && file->bookmark.file_bytes > 0 &&
        clock_now_ns() - file->begun_ns >= rotation->age_ns)
        return 0;
    return rotation->bytes - min_u64(rotation->bytes, file->bookmark.file_bytes);
}

int outfile_sync(struct outfile *file, struct error *err)
{
    pthread_mutex_lock(&file->sync_lock);
    if (file->sync_failure == 0 && fdatasync(file->fd) < 0)
        file->sync_failure = -errno;
    int status = file->sync_failure < 0
                     ? error_system(err, file->sync_failure, "cannot write %s", file->path)
                     : outwatch_check_path(&file->watch, err);
    pthread_mutex_unlock(&file->sync_lock);
    return status;
}

int outfile_check(struct outfile *file, struct error *err)
{
    return outwatch_check(&file->watch, file->bookmark.file_bytes, file->bookmark.checksum, err);
}

static int begin_next(struct outfile *file, uint64_t position, struct error *err)
{
    struct facts facts;
    int fd = name_file(file, position, file->path, err);
    if (fd < 0 || (fd = open_locked(file, file->path, O_CREAT | O_EXCL, err)) < 0)
        return fd;
    int status = dup3(fd, file->fd, O_CLOEXEC) < 0 ? -errno : 0;
    close(fd);
    if (status < 0)
        return error_system(err, status, "cannot open %s", file->path);
    file->bookmark =
        (struct bookmark){ .file_position = position, .series = file->bookmark.series };
    return learn(file, &facts, err) < 0 ? error_code(err) : cut(file, &facts, err);
}

int outfile_rotate(struct outfile *file, uint64_t position, struct error *err)
{
    if (outfile_sync(file, err) < 0 || outfile_check(file, err) < 0)
        return error_code(err);
    pthread_mutex_lock(&file->sync_lock);
    int status = file->sync_failure = begin_next(file, position, err);
    pthread_mutex_unlock(&file->sync_lock);
    return status;
}

void outfile_count(struct outfile *file, const void *data, uint64_t bytes)
{
    file->bookmark.file_bytes += bytes;
    file->bookmark.checksum = checksum_extend(file->bookmark.checksum, data, bytes);
}

int outfile_init(struct outfile *file, const struct receiver_conf *conf, struct error *err)
{
    struct facts facts;
    *file = (struct outfile){ conf, conf_rotation(conf), -1, .sync_lock = PTHREAD_MUTEX_INITIALIZER,
                              .watch = OUTWATCH_NONE };
    return outfile_rotates(conf) ? 0 : open_file(file, 0, 0, &facts, err);
}

void outfile_destroy(struct outfile *file)
{
    outwatch_destroy(&file->watch);
    if (file->fd >= 0)
        close(file->fd);
}
