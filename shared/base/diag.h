/* Diagnostics: one line each, on standard error, behind the program's name. */
#pragma once

#include "base/util.h"

enum diag_level {
    DIAG_INFO,
    DIAG_WARNING,
    DIAG_ERROR,
};

typedef void diag_sink_fn(enum diag_level level, const char *line);

/* Sends lines elsewhere, or back to standard error with NULL. Call it before threads start. */
void diag_redirect(diag_sink_fn *sink);
void diag_print(enum diag_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define diag_info(...) diag_print(DIAG_INFO, __VA_ARGS__)
#define diag_warning(...) diag_print(DIAG_WARNING, __VA_ARGS__)
#define diag_error(...) diag_print(DIAG_ERROR, __VA_ARGS__)
