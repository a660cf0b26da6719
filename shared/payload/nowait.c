#include "payload/nowait.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

void nowait_init(struct nowait *nowait, int fd, mode_t type)
{
    /* Reopening must not give a right that the descriptor lacks. */
    bool may_reopen = S_ISFIFO(type) && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
    nowait->own_fd =
        may_reopen ? open(file_path_of(fd).text, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    nowait->method = nowait->own_fd >= 0        ? NOWAIT_REOPENED
                     : S_ISSOCK(type)           ? NOWAIT_SOCKET
                     : may_reopen || isatty(fd) ? NOWAIT_MEASURED
                                                : NOWAIT_PLAIN;
}

void nowait_destroy(struct nowait *nowait)
{
    if (nowait->method == NOWAIT_REOPENED)
        close(nowait->own_fd);
    nowait->method = NOWAIT_PLAIN;
}

/* An empty pipe takes its whole capacity, and any that is writable takes PIPE_BUF. */
static ssize_t write_measured(int fd, const struct iovec *parts, int count)
{
    struct pollfd wanted = { .fd = fd, .events = POLLOUT };
    int unread = 0;
    if (poll(&wanted, 1, 0) <= 0) {
        errno = EAGAIN;
        return -1;
    }
    int capacity = ioctl(fd, FIONREAD, &unread) == 0 && unread == 0 ? fcntl(fd, F_GETPIPE_SZ) : 0;
    size_t room = capacity > 0 ? (size_t)capacity : PIPE_BUF;
    int fitting = 0;
    while (fitting < count && parts[fitting].iov_len <= room)
        room -= parts[fitting++].iov_len;
    return fitting > 0 ? writev(fd, parts, fitting) : write(fd, parts->iov_base, room);
}

ssize_t nowait_write(const struct nowait *nowait, int fd, const struct iovec *parts, int count)
{
    const struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count };
    switch (nowait->method) {
    case NOWAIT_SOCKET:
        return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    case NOWAIT_MEASURED:
        return write_measured(fd, parts, count);
    default:
        return writev(nowait->method == NOWAIT_REOPENED ? nowait->own_fd : fd, parts, count);
    }
}
