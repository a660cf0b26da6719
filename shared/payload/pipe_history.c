#include "payload/pipe_history.h"

#include <fcntl.h>
#include <isa-l/crc64.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/file.h"
#include "host/runtime.h"

static struct pipe_identity identify(int fd)
{
    struct statx status = { 0 };
    statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
    return (struct pipe_identity){ makedev(status.stx_dev_major, status.stx_dev_minor),
                                   status.stx_ino,
                                   (uint64_t)status.stx_btime.tv_sec * SECOND +
                                       status.stx_btime.tv_nsec,
                                   (uint64_t)fcntl(fd, F_GETPIPE_SZ) };
}

/* A FIFO's note goes by its path, so that it is still found when the FIFO has been made anew. */
static int name_note(char path[PATH_MAX], int fd, struct error *err)
{
    char folder[PATH_MAX];
    char link[32];
    unsigned char target[PATH_MAX];
    if (runtime_dir_prepare(folder, err) < 0)
        return error_code(err);
    ssize_t length = readlink(text_format(link, sizeof(link), "/proc/self/fd/%d", fd),
                              (char *)target, sizeof(target));
    if (length < 0)
        return error_system(err, -errno, "cannot read %s", link);
    return path_format(path, err, "%s/pipe-%016" PRIx64, folder,
                       crc64_ecma_refl(0, target, (uint64_t)length));
}

int pipe_history_load(struct pipe_history *history, int fd, bool has_name, struct error *err)
{
    struct pipe_note *found = &history->found;
    const struct pipe_identity now = identify(fd);
    if (name_note(history->path, fd, err) < 0)
        return error_code(err);
    int file = open(history->path, O_RDONLY | O_CLOEXEC);
    if (file < 0 && errno != ENOENT)
        return error_system(err, -errno, "cannot read %s", history->path);
    if (file >= 0 && read(file, found, sizeof(*found)) != sizeof(*found))
        *found = (struct pipe_note){ .state = PIPE_READING };
    if (file >= 0)
        close(file);
    found->stream[NAME_BYTES - 1] = '\0';
    history->is_same_pipe = file >= 0 && now.device == found->pipe.device &&
                            now.inode == found->pipe.inode && now.born_ns == found->pipe.born_ns &&
                            now.capacity >= found->pipe.capacity;
    history->is_fresh = !has_name && file < 0;
    /* Its writer is then also woken less often. */
    if (now.capacity < MIB)
        fcntl(fd, F_SETPIPE_SZ, (int)MIB);
    history->pipe = identify(fd);
    return 0;
}

int pipe_history_save(const struct pipe_history *history, const struct pipe_note *note,
                      struct error *err)
{
    struct draft draft;
    char folder[PATH_MAX]; /* which may have been removed */
    if (history->path[0] == '\0')
        return 0;
    if (note->state == PIPE_UNKNOWN) {
        unlink(history->path);
        return 0;
    }
    if (runtime_dir_prepare(folder, err) < 0 || draft_open(&draft, history->path, err) < 0)
        return error_code(err);
    fwrite(note, sizeof(*note), 1, draft.file);
    return draft_commit(&draft, err);
}
