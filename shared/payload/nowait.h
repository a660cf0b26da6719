/*
 * This writes to a descriptor without waiting for its reader. Standard output is shared with other
 * processes, so it cannot just be made non-blocking.
 */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

enum nowait_method {
    NOWAIT_PLAIN,    /* the descriptor does not block, or has no reader */
    NOWAIT_SOCKET,   /* each call says not to wait */
    NOWAIT_REOPENED, /* a pipe, through a descriptor of our own */
    NOWAIT_MEASURED, /* a terminal or another user's pipe, no more at a time than it has room for */
};

/* All zeros is NOWAIT_PLAIN. */
struct nowait {
    enum nowait_method method;
    int own_fd;
};

/* For a descriptor that may block. */
void nowait_init(struct nowait *nowait, int fd, mode_t type);
void nowait_destroy(struct nowait *nowait);
/* As writev() on a descriptor that does not block. */
ssize_t nowait_write(const struct nowait *nowait, int fd, const struct iovec *parts, int count);
