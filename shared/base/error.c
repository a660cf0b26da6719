#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/diag.h"

static const struct kind_def {
    bool can_pass;
    const char *meaning;
} kinds[] = {
#define X(kind, can_pass, meaning) { can_pass, meaning },
    ERROR_KINDS(X)
#undef X
};

/* Returns NULL for an errno value. */
static const struct kind_def *kind_of(int code)
{
    size_t index = (size_t)(-code - ERROR_LAST_ERRNO - 1);
    return index < COUNT_OF(kinds) ? &kinds[index] : NULL;
}

bool error_can_pass(int code)
{
    const struct kind_def *kind = kind_of(code);
    return kind == NULL || kind->can_pass;
}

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
    const struct kind_def *kind = kind_of(err->code);
    text_append(err->text, sizeof(err->text), ": %s",
                kind != NULL ? kind->meaning : strerror(-err->code));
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
