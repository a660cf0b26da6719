/* A program's diagnostics go to standard error, behind its name. */
#pragma once

#include "base/diag.h"

struct console_line {
    char text[DIAG_LINE_BYTES + 128];
};

/* Every main() calls this first. */
void console_start(void);
/* These two come before any thread. The journal adds the time and the name itself, so it wins. */
void console_show_time(void);
void console_suit_journal(void);

/* A diagnostic as it would be written at that time, with its newline. */
struct console_line console_format(enum diag_level level, const char *line, uint64_t unix_ns);
