#include "base/path.h"

#include <stdarg.h>
#include <stdio.h>

int path_format(char out[PATH_MAX], struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return error_set(err, -ENAMETOOLONG, "the path \"%.60s...\" is too long; use a shorter one",
                         out);
    return 0;
}
