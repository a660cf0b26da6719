/* A failure on its way to a person. Callers add context, and the last one prints it, once. */
#pragma once

#include <errno.h>

#include "base/util.h"

#define ERROR_TEXT_BYTES 1024

/*
 * Weir's own kinds of error, and whether trying again can cure each. A kind travels as an errno
 * value does: negated, in `error.code` and as a function's result.
 */
#define ERROR_KINDS(X)                                                                   \
    X(ERROR_CONFLICT, false, "the settings cannot work together") /* gives EXIT_USAGE */ \
    X(ERROR_REFUSED, false, "asking again will not change the answer")                   \
    X(ERROR_AWAY, true, "the peer cannot serve now, and may later")                      \
    X(ERROR_REJOIN, true, "nothing is wrong, but the link must be made anew")

enum error_kind {
    ERROR_LAST_ERRNO = 4095, /* Linux has none above it */
#define X(kind, can_pass, meaning) kind,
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
/* Appends ": " and the system's text for the code. */
#define error_system(err, ...) (error_format_system(err, __VA_ARGS__), error_code(err))
/* Puts context and ": " in front. */
#define error_prefix(err, ...) (error_format_prefix(err, __VA_ARGS__), error_code(err))

/* Whether to try again. An errno value, such as a connection's, counts as one that can pass. */
bool error_can_pass(int code);

/* Prints the error and returns `status`. */
int error_report(const struct error *err, int status);
