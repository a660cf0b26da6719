#include "base/name.h"

#include <fnmatch.h>
#include <string.h>

#include "base/checksum.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define WILDCARDS "*?"

int pattern_check(const char *pattern, struct error *err)
{
    size_t length = strlen(pattern);
    if (length < NAME_BYTES && strspn(pattern, LETTERS_AND_DIGITS WILDCARDS) > 0 &&
        strspn(pattern, LETTERS_AND_DIGITS WILDCARDS "._-") == length)
        return 0;
    return error_set(err, -EINVAL,
                     "\"%.80s\" is not a name; use 1 to %d letters, digits, dots, dashes or "
                     "underscores, starting with a letter or digit",
                     pattern, NAME_BYTES - 1);
}

bool pattern_has_wildcard(const char *pattern)
{
    return strpbrk(pattern, WILDCARDS) != NULL;
}

bool pattern_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, 0) == 0;
}

int name_check(const char *name, struct error *err)
{
    if (pattern_check(name, err) < 0)
        return error_code(err);
    if (!pattern_has_wildcard(name))
        return 0;
    return error_set(err, -EINVAL,
                     "\"%s\" is not a name but a pattern, which only sinkd and a watcher follow; "
                     "give one name here",
                     name);
}

uint32_t name_hash(const char *name)
{
    return checksum_extend(0, name, strlen(name));
}
