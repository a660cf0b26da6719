#include "base/diag.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static diag_sink_fn *redirected;

void diag_redirect(diag_sink_fn *sink)
{
    redirected = sink;
}

void diag_print(enum diag_level level, const char *format, ...)
{
    static const char *const labels[] = {
        [DIAG_INFO] = "",
        [DIAG_WARNING] = "warning: ",
        [DIAG_ERROR] = "error: ",
    };
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    /* Lines quote peers and files, which must not steer a terminal or forge another line. */
    for (char *at = line; *at != '\0'; at++)
        if (iscntrl((unsigned char)*at))
            *at = *at == '\t' ? ' ' : '?';

    if (redirected != NULL)
        redirected(level, line);
    else
        fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, labels[level], line);
}
