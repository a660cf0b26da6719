/*
 * OpenSSL frees its state when the process exits, while Weir's threads may still be running. So
 * they call it only between these two functions, and its cleanup waits for those that are inside.
 */
#pragma once

#include <stdbool.h>

#define CRYPTO_GONE_TEXT \
    "OpenSSL has shut down, since the process is exiting; close handles before that"

/* Returns false once the cleanup has begun, and then needs no crypto_leave(). Calls may nest. */
bool crypto_enter(void);
void crypto_leave(void);
