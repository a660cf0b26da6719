#include "base/diag.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local struct diag_sink *own_sink;

void diag_set_sink(struct diag_sink *sink)
{
    own_sink = sink;
}

struct diag_sink *diag_get_sink(void)
{
    return own_sink;
}

void diag_print(enum diag_level level, const char *format, ...)
{
    if (own_sink == NULL)
        return;
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    /* Lines quote peers and files, which must not steer a terminal or forge another line. */
    for (char *at = line; *at != '\0'; at++)
        if (iscntrl((unsigned char)*at))
            *at = *at == '\t' ? ' ' : '?';
    own_sink->write(own_sink, level, line);
}
