/*
 * Diagnostics are single lines. They go to the sink that the calling thread's owner has given it,
 * and nowhere if it has none. A thread from thread_start() has the sink of the one that started it.
 */
#pragma once

#include "base/util.h"

#define DIAG_LINE_BYTES 2048

enum diag_level {
    DIAG_INFO,
    DIAG_WARNING,
    DIAG_ERROR,
};

struct diag_sink {
    /* Several threads may call it at once. */
    void (*write)(struct diag_sink *sink, enum diag_level level, const char *line);
};

/* For the calling thread. The sink may be NULL, and must outlast the threads that have it. */
void diag_set_sink(struct diag_sink *sink);
struct diag_sink *diag_get_sink(void);

void diag_print(enum diag_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define diag_info(...) diag_print(DIAG_INFO, __VA_ARGS__)
#define diag_warning(...) diag_print(DIAG_WARNING, __VA_ARGS__)
#define diag_error(...) diag_print(DIAG_ERROR, __VA_ARGS__)
