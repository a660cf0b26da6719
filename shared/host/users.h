/* The users of this host, and which of them has the other end of a socket. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

#define USER_ROOT ((uid_t)0)
#define USER_UNKNOWN ((uid_t)-1)
#define PACKAGED_USER_NAME "weir"

/* The user of the packaged units, or USER_UNKNOWN. Only the first call may block. */
uid_t user_packaged(void);

/*
 * Asks the kernel about a connected Unix or TCP socket. The user is USER_UNKNOWN where the kernel
 * cannot tell, as for another host. Gives 0, or an error that may pass:
 *
 *   -EINPROGRESS  the other end has yet to be accepted, or has just been closed
 *   -ENOENT       its address is this host's, but no socket here is that end
 *   -ECONNRESET   the connection has ended
 */
int user_of_peer(int fd, uid_t *user);
