/*
 * libev aborts when it cannot allocate, and its only hook for that is the whole process's. So a
 * loop gets its memory here, just after that much was seen to be there.
 */
#pragma once

#include <ev.h>

/* Room for so many timers, and for so many descriptors to change or be ready in one turn. */
#define LIBEV_WATCHERS 256
/* Room for descriptors whose numbers are up to so far above a new one's. */
#define LIBEV_DESCRIPTORS 1024

/*
 * Makes a loop that allocates no more within those limits, unless 64 descriptors are ready at once.
 * `new_fd` has just been opened. Returns NULL, with errno set, if it cannot.
 */
struct ev_loop *libev_create(int new_fd);
