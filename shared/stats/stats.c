#include "stats/stats.h"

#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

#define ROOM_REMEDY "free some space there, or set WEIR_RUNTIME_DIR to another folder"

struct stats {
    struct stats_file *file;
    int fd;
    pthread_mutex_t lock; /* taken when a stream or channel comes, never on the data path */
    uint64_t used_ns[STATS_STREAMS_MAX]; /* when each entry's stream was last in use */
};

/*
 * The file is sparse, and to touch a page that a full /dev/shm cannot give is SIGBUS. So each part
 * is reserved before its first use, where the file system can do that.
 */
static int reserve(int fd, size_t start, size_t end)
{
    if (fd < 0 || TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)start, (off_t)(end - start))) == 0)
        return 0;
    return errno == EOPNOTSUPP || errno == ENOSYS ? 0 : -errno;
}

static size_t entry_offset(uint64_t index)
{
    return offsetof(struct stats_file, streams) + index * sizeof(struct stats_stream);
}

/* A folder that only its group can read, as /run/weir, lets that group watch whatever the umask. */
static void show_to_folders_group(int fd, const char *path)
{
    char copy[PATH_MAX];
    struct stat folder;
    struct stat file;
    text_format(copy, sizeof(copy), "%s", path);
    if (stat(dirname(copy), &folder) == 0 && fstat(fd, &file) == 0 &&
        (folder.st_mode & (S_IRGRP | S_IRWXO)) == S_IRGRP && folder.st_gid == file.st_gid)
        fchmod(fd, (file.st_mode & ACCESSPERMS) | S_IRGRP);
}

static int create_file(const char *path, struct error *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0)
        return error_system(err, -errno, "cannot create the counter file %s", path);
    show_to_folders_group(fd, path);
    int status = file_lock(fd);
    if (status == 0)
        status =
            ftruncate(fd, sizeof(struct stats_file)) < 0 ? -errno : reserve(fd, 0, entry_offset(1));
    if (status == 0)
        return fd;
    close(fd);
    unlink(path);
    return error_set(err, status, "cannot set up the counter file %s: %s; " ROOM_REMEDY, path,
                     strerror(-status));
}

static void describe(struct stats_file *file, enum role role)
{
    file->version = STATS_VERSION;
    file->file_bytes = sizeof(*file);
    file->pid = (uint64_t)getpid();
    file->role = role;
    text_format(file->program, STATS_LABEL_BYTES, "%s", role_defs[role].program);
    for (unsigned i = 0; i < COUNTER_COUNT; i++)
        text_format(file->counter_names[i], STATS_LABEL_BYTES, "%s", counter_defs[i].name);
    for (unsigned i = 0; i < HISTOGRAM_COUNT; i++)
        text_format(file->histogram_names[i], STATS_LABEL_BYTES, "%s", histogram_defs[i].name);
    for (unsigned i = 0; i < FACT_COUNT; i++)
        text_format(file->fact_names[i], STATS_LABEL_BYTES, "%s", fact_names[i]);
    atomic_store(&file->magic, STATS_MAGIC);
}

int stats_create(struct stats **out, const char *path, enum role role, struct error *err)
{
    int fd = -1;
    struct stats *stats = malloc(sizeof(*stats));
    if (stats == NULL)
        return error_no_memory(err);
    if (path != NULL && (fd = create_file(path, err)) < 0) {
        free(stats);
        return fd;
    }
    struct stats_file *file = mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE,
                                   fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (file == MAP_FAILED) {
        error_format_system(err, -errno, "cannot map the counter file");
        if (fd >= 0)
            close(fd);
        free(stats);
        return error_code(err);
    }
    describe(file, role);
    *stats = (struct stats){ .file = file, .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER };
    *out = stats;
    return 0;
}

static int write_part(int fd, const struct stats_file *file, size_t start, size_t end)
{
    ssize_t written = pwrite(fd, (const char *)file + start, end - start, (off_t)start);
    return written < 0 ? -errno : (size_t)written < end - start ? -ENOSPC : 0;
}

static int move_to(struct stats_file *file, int fd)
{
    size_t used_bytes = entry_offset(atomic_load(&file->stream_count));
    int status = write_part(fd, file, sizeof(file->magic), used_bytes);
    if (status == 0)
        status = write_part(fd, file, 0, sizeof(file->magic));
    if (status == 0 && mmap(file, sizeof(*file), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                            0) == MAP_FAILED)
        status = -errno;
    return status;
}

int stats_move(struct stats *stats, const char *path, struct error *err)
{
    int fd = create_file(path, err);
    if (fd < 0)
        return fd;
    pthread_mutex_lock(&stats->lock);
    int status = move_to(stats->file, fd);
    close(status == 0 ? stats->fd : fd);
    stats->fd = status == 0 ? fd : stats->fd;
    pthread_mutex_unlock(&stats->lock);
    if (status == 0)
        return 0;
    unlink(path);
    return error_system(err, status, "cannot fill the counter file %s", path);
}

void stats_destroy(struct stats *stats)
{
    munmap(stats->file, sizeof(*stats->file));
    if (stats->fd >= 0)
        close(stats->fd);
    free(stats);
}

struct stats_file *stats_file(struct stats *stats)
{
    return stats->file;
}

uint64_t stats_silence_ns(const struct stats_file *file)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t oldest_ns = now_ns;
    for (uint64_t i = 0; i < min_u64(atomic_load(&file->core_count), STATS_CORES_MAX); i++) {
        uint64_t heartbeat_ns = cell_get(&file->cores[i].heartbeat_ns);
        oldest_ns = heartbeat_ns != 0 ? min_u64(oldest_ns, heartbeat_ns) : oldest_ns;
    }
    return now_ns - oldest_ns;
}

static uint64_t *used_ns_of(struct stats *stats, const struct stats_stream *stream)
{
    return &stats->used_ns[stream - stats->file->streams];
}

_Static_assert(offsetof(struct stats_stream, counters.receivers) + sizeof(struct receiver_table) +
                       64 >
                   sizeof(struct stats_stream),
               "retire() clears all that there is");

static void retire(struct stats *stats, struct stats_stream *stream)
{
    struct stats_file *file = stats->file;
    *used_ns_of(stats, stream) = 0;
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        if (counter_defs[i].kind == COUNTER_TOTAL)
            counter_add(&file->retired, i, counter_get(&stream->counters, i));
    memset(stream, 0, offsetof(struct stats_stream, counters.histograms));
    for (enum histogram_id i = 0; i < HISTOGRAM_COUNT; i++)
        histogram_clear(&stream->counters.histograms[i]);
    memset(&stream->counters.receivers, 0, sizeof(stream->counters.receivers));
}

static struct stats_stream *name_entry(struct stats_stream *stream, const char *name)
{
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        if (counter_defs[i].kind == COUNTER_LEVEL)
            counter_set(&stream->counters, i, COUNTER_ABSENT);
    text_format(stream->name, sizeof(stream->name), "%s", name);
    return stream;
}

static struct stats_stream *add_entry(struct stats *stats, const char *name, struct error *err)
{
    uint64_t count = atomic_load(&stats->file->stream_count);
    if (count == STATS_STREAMS_MAX) {
        error_format(err, -ERROR_SHORTAGE, "the broker already serves %d streams",
                     STATS_STREAMS_MAX);
        return NULL;
    }
    int status = count == 0 ? 0 : reserve(stats->fd, entry_offset(count), entry_offset(count + 1));
    if (status < 0) {
        error_format(err, -ERROR_SHORTAGE,
                     "the broker's counter file cannot take another stream: %s; " ROOM_REMEDY,
                     strerror(-status));
        return NULL;
    }
    struct stats_stream *stream = name_entry(&stats->file->streams[count], name);
    atomic_store(&stats->file->stream_count, count + 1);
    return stream;
}

static struct stats_stream *choose_entry(struct stats *stats, const char *name, struct error *err)
{
    struct stats_file *file = stats->file;
    uint64_t count = atomic_load(&file->stream_count);
    uint64_t closed_count = 0;
    struct stats_stream *oldest = NULL;
    for (struct stats_stream *stream = file->streams; stream < file->streams + count; stream++) {
        if (atomic_load(&stream->is_open))
            continue;
        if (strcmp(stream->name, name) == 0)
            return stream;
        closed_count++;
        if (oldest == NULL || stream->name[0] == '\0' ||
            *used_ns_of(stats, stream) < *used_ns_of(stats, oldest))
            oldest = stream;
    }
    bool may_grow = oldest == NULL || (oldest->name[0] != '\0' && closed_count < STATS_CLOSED_MIN);
    struct stats_stream *added = may_grow ? add_entry(stats, name, err) : NULL;
    if (added != NULL || oldest == NULL)
        return added;
    retire(stats, oldest);
    return name_entry(oldest, name);
}

struct counters *stats_open_stream(struct stats *stats, const char *name, struct error *err)
{
    pthread_mutex_lock(&stats->lock);
    struct stats_stream *stream = choose_entry(stats, name, err);
    if (stream != NULL)
        atomic_store(&stream->is_open, true);
    pthread_mutex_unlock(&stats->lock);
    return stream == NULL ? NULL : &stream->counters;
}

bool stats_has_stream(struct stats *stats, const char *name)
{
    bool is_found = false;
    pthread_mutex_lock(&stats->lock);
    for (uint64_t i = 0; i < atomic_load(&stats->file->stream_count) && !is_found; i++)
        is_found = strcmp(stats->file->streams[i].name, name) == 0;
    pthread_mutex_unlock(&stats->lock);
    return is_found;
}

void stats_note_use(struct stats *stats, struct counters *counters, uint64_t used_ns)
{
    pthread_mutex_lock(&stats->lock);
    uint64_t *latest_ns = used_ns_of(stats, OWNER_OF(counters, struct stats_stream, counters));
    *latest_ns = max_u64(*latest_ns, used_ns);
    pthread_mutex_unlock(&stats->lock);
}

void stats_close_stream(struct counters *counters)
{
    atomic_store(&OWNER_OF(counters, struct stats_stream, counters)->is_open, false);
}

void stats_drop_stream(struct stats *stats, struct counters *counters)
{
    pthread_mutex_lock(&stats->lock);
    retire(stats, OWNER_OF(counters, struct stats_stream, counters));
    pthread_mutex_unlock(&stats->lock);
}

void stats_each_open_stream(struct stats *stats, void (*visit)(const char *name, void *context),
                            void *context)
{
    pthread_mutex_lock(&stats->lock);
    for (uint64_t i = 0; i < atomic_load(&stats->file->stream_count); i++)
        if (atomic_load(&stats->file->streams[i].is_open))
            visit(stats->file->streams[i].name, context);
    pthread_mutex_unlock(&stats->lock);
}

struct traffic *stats_open_traffic(struct stats *stats, const struct traffic_name *name)
{
    pthread_mutex_lock(&stats->lock);
    struct traffic *totals = traffic_open(&stats->file->traffic, name);
    pthread_mutex_unlock(&stats->lock);
    return totals;
}

void stats_set_fact(struct stats *stats, enum fact fact, const char *value)
{
    pthread_mutex_lock(&stats->lock);
    text_format(stats->file->facts[fact], STATS_FACT_BYTES, "%s", value);
    pthread_mutex_unlock(&stats->lock);
}
