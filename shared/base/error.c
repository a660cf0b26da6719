#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"

static const struct kind_def {
    enum retry retry;
    const char *meaning;
} kinds[] = {
#define X(kind, retry, meaning) { retry, meaning },
    ERROR_KINDS(X)
#undef X
};

/* Returns NULL for an errno value. */
static const struct kind_def *find_kind(int code)
{
    size_t index = (size_t)(-code - ERROR_LAST_ERRNO - 1);
    return index < COUNT_OF(kinds) ? &kinds[index] : NULL;
}

enum retry error_retry(int code)
{
    const struct kind_def *kind = find_kind(code);
    return kind != NULL ? kind->retry : RETRY_UNTIL_TIMEOUT;
}

enum error_kind error_kind_of(int code)
{
    static const int shortages[] = { ENOMEM, ENOBUFS, EMFILE, ENFILE, ENOSPC, EDQUOT };
    if (find_kind(code) != NULL)
        return (enum error_kind)abs(code);
    for (size_t i = 0; i < COUNT_OF(shortages); i++)
        if (code == -shortages[i])
            return ERROR_SHORTAGE;
    return ERROR_REFUSED;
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
    const struct kind_def *kind = find_kind(err->code);
    text_append(err->text, sizeof(err->text), ": %s",
                kind != NULL ? kind->meaning : strerror(-err->code));
    if (error_is_of_descriptors(err->code))
        text_append(err->text, sizeof(err->text), "; %s",
                    err->code == -EMFILE ? DESCRIPTORS_REMEDY : "raise that host's fs.file-max");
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
