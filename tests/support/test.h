/* cmocka, with the headers that it needs first, and the assertions that it lacks. */
#pragma once

/* clang-format off */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
/* clang-format on */

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* fail_msg() never returns, but does not say so. */
#define fail_with(...)         \
    do {                       \
        fail_msg(__VA_ARGS__); \
        abort();               \
    } while (0)

static inline void check_contains(const char *text, const char *part)
{
    if (text == NULL || strstr(text, part) == NULL)
        fail_with("expected \"%s\" in:\n%s", part, text != NULL ? text : "(null)");
}

static inline void check_ok(int status, const struct error *err)
{
    if (status < 0)
        fail_with("%s", err->text);
}
