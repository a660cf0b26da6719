#include "stats/view.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int check_header(int fd, const char *path, struct error *err)
{
    uint64_t header[3] = { 0 }; /* magic, version, file_bytes */
    struct stat status;
    if (pread(fd, header, sizeof(header), 0) < 0 || fstat(fd, &status) < 0)
        return error_system(err, -errno, "cannot read %s", path);
    if (header[0] == 0)
        return error_set(err, -EAGAIN, "%s is still being made", path);
    if (header[0] != STATS_MAGIC || header[1] != STATS_VERSION ||
        header[2] != sizeof(struct stats_file) || (uint64_t)status.st_size != header[2])
        return error_set(err, -EPROTO,
                         "%s is not a counter file of this version; use the tools that came with "
                         "its daemon",
                         path);
    return 0;
}

int stats_view_open(struct stats_view *view, const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return error_system(err, -errno, "cannot open %s", path);
    if (check_header(fd, path, err) == 0) {
        const void *file = mmap(NULL, sizeof(*view->file), PROT_READ, MAP_SHARED, fd, 0);
        if (file != MAP_FAILED) {
            *view = (struct stats_view){ file, fd };
            return 0;
        }
        error_format_system(err, -errno, "cannot map %s", path);
    }
    close(fd);
    return error_code(err);
}

void stats_view_close(struct stats_view *view)
{
    if (view->file == NULL)
        return;
    munmap((void *)view->file, sizeof(*view->file));
    close(view->fd);
    view->file = NULL;
}

bool stats_view_is_alive(const struct stats_view *view)
{
    struct flock lock = { .l_type = F_RDLCK };
    return fcntl(view->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static int is_counter_file(const struct dirent *entry)
{
    return fnmatch("*" STATS_SUFFIX, entry->d_name, 0) == 0;
}

void stats_each_file(const char *folder, void (*visit)(const char *path, void *context),
                     void *context)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_counter_file, versionsort);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        struct error err;
        if (path_format(path, &err, "%s/%s", folder, entries[i]->d_name) == 0)
            visit(path, context);
        free(entries[i]);
    }
    free(entries);
}

uint64_t stats_total(const struct stats_file *file, enum counter counter)
{
    uint64_t total = counter_get(&file->retired, counter);
    for (uint64_t i = 0; i < stats_stream_count(file); i++)
        total = counter_combine(counter, total, counter_get(&file->streams[i].counters, counter));
    return total;
}

void stats_merge_histogram(const struct stats_file *file, enum histogram_id id,
                           struct histogram *total)
{
    for (uint64_t i = 0; i < stats_stream_count(file); i++)
        histogram_merge(total, &file->streams[i].counters.histograms[id]);
}

enum stall stats_stall(const struct stats_file *file)
{
    for (uint64_t i = 0; i < stats_stream_count(file); i++)
        if (counter_stall(&file->streams[i].counters) != STALL_NONE)
            return counter_stall(&file->streams[i].counters);
    return STALL_NONE;
}
