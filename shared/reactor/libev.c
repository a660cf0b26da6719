#include "reactor/libev.h"

#include <stdlib.h>

#include "base/util.h"

/* More than the loop takes with all its arrays, and than it takes for each descriptor number. */
#define LOOP_BYTES (64 * KIB)
#define DESCRIPTOR_BYTES 32

static void ignore_timer(struct ev_loop *ev, ev_timer *watcher, int events)
{
}

static void ignore_io(struct ev_loop *ev, ev_io *watcher, int events)
{
}

/*
 * Its arrays never shrink, so one busy turn sizes them. The descriptors need not be open: their
 * watchers have stopped before the turn, so the kernel never hears of them.
 */
static void grow_arrays(struct ev_loop *ev, int highest_fd)
{
    ev_timer timers[LIBEV_WATCHERS];
    ev_io ios[LIBEV_WATCHERS];
    ev_idle idle;
    ev_idle_init(&idle, NULL);
    ev_idle_start(ev, &idle);
    ev_idle_stop(ev, &idle);
    for (int i = 0; i < LIBEV_WATCHERS; i++) {
        ev_timer_init(&timers[i], ignore_timer, -1, 0);
        ev_set_priority(&timers[i], EV_MINPRI);
        ev_timer_start(ev, &timers[i]);
        ev_io_init(&ios[i], ignore_io, highest_fd - i, EV_READ);
        ev_io_start(ev, &ios[i]);
        ev_io_stop(ev, &ios[i]);
        ev_feed_event(ev, &ios[i], EV_READ);
    }
    /* libev's own watcher, for ev_async_send(), has this priority. */
    ev_io urgent;
    ev_io_init(&urgent, ignore_io, highest_fd, EV_READ);
    ev_set_priority(&urgent, EV_MAXPRI);
    ev_feed_event(ev, &urgent, EV_READ);
    ev_run(ev, EVRUN_NOWAIT);
}

struct ev_loop *libev_create(int new_fd)
{
    int highest_fd = new_fd + LIBEV_DESCRIPTORS;
    void *volatile trial = malloc(LOOP_BYTES + (size_t)highest_fd * DESCRIPTOR_BYTES);
    if (trial == NULL)
        return NULL;
    free(trial);
    struct ev_loop *ev = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOSIGMASK);
    if (ev != NULL)
        grow_arrays(ev, highest_fd);
    return ev;
}
