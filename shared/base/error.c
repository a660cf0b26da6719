#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/diag.h"

PRINTF_LIKE(3, 0)
static void store(struct error *err, int code, const char *format, va_list arguments)
{
    /* Some libraries fail without setting errno; a failure must never read as success. */
    err->code = code < 0 ? code : -EIO;
    vsnprintf(err->text, sizeof(err->text), format, arguments);
}

void error_format(struct error *err, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    store(err, code, format, arguments);
    va_end(arguments);
}

void error_format_system(struct error *err, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    store(err, code, format, arguments);
    va_end(arguments);
    text_append(err->text, sizeof(err->text), ": %s", strerror(-err->code));
}

void error_format_prefix(struct error *err, const char *format, ...)
{
    struct error cause = *err;
    va_list arguments;
    va_start(arguments, format);
    store(err, cause.code, format, arguments);
    va_end(arguments);
    text_append(err->text, sizeof(err->text), ": %s", cause.text);
}

int error_report(const struct error *err, int status)
{
    diag_error("%s", err->text);
    return status;
}
