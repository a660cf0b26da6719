#include "weir/control/control.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "daemon/allocate.h"
#include "weir/control/interrupt.h"

#define MESSAGE_MAX (256 * MIB)
#define READ_BYTES (64 * KIB)
#define TURN_NS (250 * MILLISECOND)

void control_init(struct control *control, int fd, SSL *tls)
{
    *control =
        (struct control){ .fd = fd, .tls = tls, .timeout_ns = FOREVER, .heard_ns = clock_now_ns() };
    fcntl(fd, F_SETFL, O_NONBLOCK);
}

void control_close(struct control *control)
{
    SSL_free(control->tls);
    if (control->fd >= 0)
        close(control->fd);
    free(control->in.data);
    free(control->out.data);
    *control = (struct control){ .fd = -1, .error = control->error };
    if (!control_is_broken(control))
        error_format(&control->error, -EPIPE, "the connection is closed");
}

static char *make_room(struct backlog *backlog, size_t bytes)
{
    if (backlog->start > 0) {
        memmove(backlog->data, backlog->data + backlog->start, backlog->end - backlog->start);
        backlog->end -= backlog->start;
        backlog->start = 0;
    }
    if (backlog->end + bytes > backlog->capacity) {
        backlog->capacity = 2 * (backlog->end + bytes);
        backlog->data = reallocate(backlog->data, backlog->capacity, 1);
    }
    return backlog->data + backlog->end;
}

/* Takes what a read or a write has returned. Gives the bytes moved, or 0 if none can be for now. */
static size_t settle(struct control *control, ssize_t result)
{
    if (result > 0)
        return (size_t)result;
    int code = result < 0 || control->tls != NULL ? errno : 0;
    int trouble = control->tls != NULL ? SSL_get_error(control->tls, (int)result)
                  : code == EAGAIN     ? SSL_ERROR_WANT_READ
                                       : SSL_ERROR_SYSCALL;
    if (trouble == SSL_ERROR_WANT_WRITE)
        control->wants_to_write = true;
    else if (trouble == SSL_ERROR_SSL)
        error_format(&control->error, -EKEYREJECTED, "TLS failed: %s",
                     ERR_reason_error_string(ERR_peek_error()));
    else if (trouble == SSL_ERROR_SYSCALL && code != 0)
        error_format(&control->error, -code, "%s", strerror(code));
    else if (trouble != SSL_ERROR_WANT_READ)
        error_format(&control->error, -EPIPE, "it has closed the connection");
    ERR_clear_error();
    return 0;
}

static void write_some(struct control *control)
{
    struct backlog *out = &control->out;
    for (size_t moved = 1; moved > 0 && out->start < out->end && !control_is_broken(control);
         out->start += moved) {
        size_t bytes = min_u64(out->end - out->start, MIB);
        errno = 0;
        moved = settle(control, control->tls != NULL
                                    ? SSL_write(control->tls, out->data + out->start, (int)bytes)
                                    : write(control->fd, out->data + out->start, bytes));
        control->wants_to_write |= moved == 0 && control->tls == NULL;
    }
}

static void read_some(struct control *control)
{
    struct backlog *in = &control->in;
    for (size_t moved = 1; moved > 0 && !control_is_broken(control); in->end += moved) {
        char *room = make_room(in, READ_BYTES);
        errno = 0;
        moved = settle(control, control->tls != NULL ? SSL_read(control->tls, room, READ_BYTES)
                                                     : read(control->fd, room, READ_BYTES));
        if (moved > 0)
            control->heard_ns = clock_now_ns();
        if (in->end > MESSAGE_MAX)
            error_format(&control->error, -EMSGSIZE, "it has sent a message above %s",
                         format_size(MESSAGE_MAX).text);
    }
}

static int append(const char *text, size_t bytes, void *backlog)
{
    memcpy(make_room(backlog, bytes), text, bytes);
    ((struct backlog *)backlog)->end += bytes;
    return 0;
}

static void end_line(struct control *control)
{
    append("\n", 1, &control->out);
    control->spoke_ns = clock_now_ns();
    write_some(control);
}

void control_send(struct control *control, json_t *message)
{
    ASSERT(message != NULL);
    if (!control_is_broken(control)) {
        json_dump_callback(message, append, &control->out, JSON_COMPACT);
        end_line(control);
    }
    json_decref(message);
}

json_t *control_receive(struct control *control)
{
    struct backlog *in = &control->in;
    while (in->start + control->searched < in->end) {
        const char *line = in->data + in->start;
        const char *end =
            memchr(line + control->searched, '\n', in->end - in->start - control->searched);
        control->searched = end == NULL ? in->end - in->start : 0;
        in->start += end == NULL ? 0 : (size_t)(end - line) + 1;
        if (end == NULL || end == line)
            continue;
        json_t *message = json_loadb(line, (size_t)(end - line), 0, NULL);
        if (json_is_object(message))
            return message;
        json_decref(message);
        error_format(&control->error, -EPROTO, "it does not speak Weir's control protocol");
        in->start = in->end;
    }
    return NULL;
}

static void tend(struct control *control, bool has_news)
{
    if (has_news) {
        control->wants_to_write = false;
        read_some(control);
        write_some(control);
    }
    uint64_t now_ns = clock_now_ns();
    if (control_is_broken(control) || control->tls == NULL)
        return;
    if (now_ns - control->heard_ns > control->timeout_ns)
        read_some(control); /* this process may be the one that stood still */
    if (!control_is_broken(control) && control->heard_ns < now_ns &&
        now_ns - control->heard_ns > control->timeout_ns)
        error_format(&control->error, -ETIMEDOUT, "it has missed %" PRIu64 " heartbeats",
                     control->timeout_ns / CONTROL_BEAT_NS);
    else if (!control->is_mute && now_ns - control->spoke_ns >= CONTROL_BEAT_NS)
        end_line(control);
}

void control_wait(struct control *const controls[], size_t count, const int listeners[],
                  size_t listener_count, uint64_t timeout_ns)
{
    struct pollfd *wanted = allocate(count + listener_count, sizeof(*wanted));
    for (size_t i = 0; i < count; i++)
        wanted[i] =
            (struct pollfd){ .fd = control_is_broken(controls[i]) ? -1 : controls[i]->fd,
                             .events = POLLIN | (controls[i]->wants_to_write ? POLLOUT : 0) };
    for (size_t i = 0; i < listener_count; i++)
        wanted[count + i] = (struct pollfd){ .fd = listeners[i], .events = POLLIN };
    const struct timespec timeout = clock_timespec(min_u64(timeout_ns, TURN_NS));
    ppoll(wanted, count + listener_count, &timeout, NULL);
    for (size_t i = 0; i < count; i++)
        tend(controls[i], wanted[i].revents != 0);
    free(wanted);
}

json_t *control_await(struct control *control)
{
    json_t *message = NULL;
    while ((message = control_receive(control)) == NULL && !control_is_broken(control) &&
           interrupt_count() == 0)
        control_wait(&control, 1, NULL, 0, FOREVER);
    return message;
}
