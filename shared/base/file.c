#include "base/file.h"

#include <fcntl.h>
#include <unistd.h>

/* A record lock, since on GPFS flock() keeps out only the processes of the same host. */
int file_lock(int fd)
{
    const struct flock lock = { .l_type = F_WRLCK };
    if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLK, &lock)) == 0)
        return 0;
    return errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;
}

/* A collector of files passes over the draft for its suffix. */
int draft_open(struct draft *draft, const char *target, struct error *err)
{
    draft->target = target;
    if (path_format(draft->path, err, "%s.%d.draft", target, getpid()) < 0)
        return error_code(err);
    unlink(draft->path); /* in a container, a process that was killed had the same id */
    draft->file = fopen(draft->path, "wxe");
    return draft->file != NULL
               ? 0
               : error_system(err, -errno, "cannot create a file beside %s", target);
}

int draft_commit(struct draft *draft, struct error *err)
{
    bool has_failed = ferror(draft->file) != 0;
    if (fclose(draft->file) == 0 && !has_failed && rename(draft->path, draft->target) == 0)
        return 0;
    error_format_system(err, -errno, "cannot write %s", draft->target);
    unlink(draft->path);
    return error_code(err);
}
