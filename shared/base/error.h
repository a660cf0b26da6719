/* A failure on its way to a person. Callers add context, and the last one prints it, once. */
#pragma once

#include <errno.h>

#include "base/util.h"

#define ERROR_TEXT_BYTES 1024

/* Our code for settings that cannot work together. It ends a daemon with EXIT_USAGE. */
#define ECONFLICT EDOM

struct error {
    int code; /* 0, or -errno */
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

/* Prints the error and returns `status`. */
int error_report(const struct error *err, int status);
