#include "base/diag.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local struct diag_sink *own_sink;

void diag_set_sink(struct diag_sink *sink)
{
    own_sink = sink;
}

struct diag_sink *diag_get_sink(void)
{
    return own_sink;
}

/* Of a control character of ASCII or UTF-8, or a line or paragraph separator; or else 0. */
static size_t control_bytes(const unsigned char *at)
{
    if (at[0] < 0x20 || at[0] == 0x7f)
        return 1;
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
        return 2;
    return at[0] == 0xe2 && at[1] == 0x80 && (at[2] == 0xa8 || at[2] == 0xa9) ? 3 : 0;
}

void diag_print(enum diag_level level, const char *format, ...)
{
    if (own_sink == NULL)
        return;
    char line[DIAG_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    /* Lines quote peers and files, which must not steer a terminal or forge another line. */
    for (char *at = line; *at != '\0'; at++)
        memset(at, *at == '\t' ? ' ' : '?', control_bytes((const unsigned char *)at));
    own_sink->write(own_sink, level, line);
}
