#include "base/name.h"

#include <string.h>

#include "base/checksum.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

int name_check(const char *name, struct error *err)
{
    size_t length = strlen(name);
    if (length < NAME_BYTES && strspn(name, LETTERS_AND_DIGITS) > 0 &&
        strspn(name, LETTERS_AND_DIGITS "._-") == length)
        return 0;
    return error_set(err, -EINVAL,
                     "\"%.80s\" is not a name; use 1 to %d letters, digits, dots, dashes or "
                     "underscores, starting with a letter or digit",
                     name, NAME_BYTES - 1);
}

uint32_t name_hash(const char *name)
{
    return checksum_extend(0, name, strlen(name));
}
