/* A failure on its way to a person. Callers add context, and the last one prints it, once. */
#pragma once

#include <errno.h>

#include "base/util.h"

#define ERROR_TEXT_BYTES 1024

enum retry {
    RETRY_NEVER,
    RETRY_UNLESS_REPEATED, /* once is an accident, and again in the same place is a fault */
    RETRY_UNTIL_TIMEOUT,
};

/*
 * Weir's own kinds of error, and whether to try again after each. A kind travels as an errno value
 * does: negated, in `error.code` and as a function's result.
 */
#define ERROR_KINDS(X)                                                                        \
    X(ERROR_CONFLICT, RETRY_NEVER, "the settings cannot work together")                       \
    X(ERROR_REFUSED, RETRY_NEVER, "asking again will not change the answer")                  \
    X(ERROR_TOO_LARGE, RETRY_NEVER, "it would not fit even with nothing else running")        \
    X(ERROR_MISMATCH, RETRY_UNLESS_REPEATED, "a message arrived with a wrong checksum")       \
    X(ERROR_GARBLED, RETRY_UNLESS_REPEATED, "control frames arrived with a wrong checksum")   \
    X(ERROR_PROTOCOL, RETRY_UNLESS_REPEATED, "what arrived is malformed or out of place")     \
    X(ERROR_SHORTAGE, RETRY_UNTIL_TIMEOUT, "memory, slots or descriptors are taken just now") \
    X(ERROR_AWAY, RETRY_UNTIL_TIMEOUT, "the peer cannot serve now, and may later")            \
    X(ERROR_REJOIN, RETRY_UNTIL_TIMEOUT, "nothing is wrong, but the link must be made anew")  \
    X(ERROR_STOPPED, RETRY_NEVER, "it was told to stop before the end")                       \
    X(ERROR_INCOMPLETE, RETRY_NEVER, "the stream has a gap, or was aborted")

enum error_kind {
    ERROR_LAST_ERRNO = 4095, /* Linux has none above it */
#define X(kind, retry, meaning) kind,
    ERROR_KINDS(X)
#undef X
};

struct error {
    int code; /* 0, or a negated errno value or error_kind */
    char text[ERROR_TEXT_BYTES];
};

void error_format(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_format_system(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_format_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

static inline int error_code(const struct error *err)
{
    ASSERT(err->code < 0);
    return err->code;
}

/* Each yields the error's code, so that `return error_set(...)` reports and leaves. */
#define error_set(err, ...) (error_format(err, __VA_ARGS__), error_code(err))
/* Appends ": " and the system's text for the code, with the remedy for a lack of descriptors. */
#define error_system(err, ...) (error_format_system(err, __VA_ARGS__), error_code(err))
/* Puts context and ": " in front. */
#define error_prefix(err, ...) (error_format_prefix(err, __VA_ARGS__), error_code(err))

#define NO_MEMORY_TEXT "out of memory"
#define error_no_memory(err) error_set(err, -ENOMEM, NO_MEMORY_TEXT)

#define DESCRIPTORS_REMEDY "raise that process's \"ulimit -Hn\", or LimitNOFILE in its unit"

/* Whether the process or the host has run out of file descriptors. */
static inline bool error_is_of_descriptors(int code)
{
    return code == -EMFILE || code == -ENFILE;
}

/* For why a link ended. An errno value is then the connection's, and so can pass. */
enum retry error_retry(int code);
/* For why an operation failed. An errno value is ERROR_SHORTAGE or else ERROR_REFUSED. */
enum error_kind error_kind_of(int code);

/* Whether an operation that failed is worth another try. */
static inline bool error_can_pass(int code)
{
    return error_retry(-(int)error_kind_of(code)) != RETRY_NEVER;
}

/* Reports the error as a diagnostic, and returns `status`. */
int error_report(const struct error *err, int status);
