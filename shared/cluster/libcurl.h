/*
 * This is libcurl as a table of its functions. It brings some thirty libraries with it, so it is
 * loaded only by a program that is about to talk to etcd.
 */
#pragma once

#include <curl/curl.h>

#include "base/error.h"

#define LIBCURL_FUNCTIONS(X) \
    X(easy_cleanup)          \
    X(easy_getinfo)          \
    X(easy_init)             \
    X(easy_setopt)           \
    X(easy_strerror)         \
    X(global_init)           \
    X(multi_add_handle)      \
    X(multi_cleanup)         \
    X(multi_info_read)       \
    X(multi_init)            \
    X(multi_perform)         \
    X(multi_poll)            \
    X(multi_remove_handle)   \
    X(multi_setopt)          \
    X(multi_wakeup)          \
    X(slist_append)          \
    X(slist_free_all)

extern struct libcurl {
#define X(name) __typeof__(curl_##name) *(name);
    LIBCURL_FUNCTIONS(X)
#undef X
} libcurl;

/* Fills the table, unless that has been done. Any thread may call it. */
int libcurl_load(struct error *err);
