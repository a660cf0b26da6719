#include "payload/dataset/exclusions.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct exclusion {
    struct exclusion *next;
    bool is_anchored; /* at the root; any other may match from any folder on */
    bool needs_folder;
    int flags;
    char pattern[];
};

static size_t without_last_blanks(const char *text)
{
    size_t length = strlen(text);
    while (length > 0 && isblank((unsigned char)text[length - 1]) &&
           (length == 1 || text[length - 2] != '\\'))
        length--;
    return length;
}

/* Each of these would match nothing, and so send what was meant to stay. */
static const char *find_mistake(const char *text, size_t length)
{
    if (text[0] == '!' || strncmp(text, "+ ", 2) == 0)
        return "would include files; give only what is to be left out, or use sender.manifest";
    if (text[0] == '"' || text[0] == '\'')
        return "starts with a quote; remove the quotes, or put a backslash in front";
    return memchr(text, '\t', length) != NULL ? "holds a tab; give one pattern at a time" : NULL;
}

int exclusions_add(struct exclusion **list, const char *text, struct error *err)
{
    text += strspn(text, " \t");
    text += strncmp(text, "- ", 2) == 0 ? 2 : 0;
    const char *mistake = find_mistake(text, without_last_blanks(text));
    if (mistake != NULL)
        return error_set(err, -EINVAL, "the pattern %.300s %s", text, mistake);
    bool is_anchored = text[0] == '/' || strncmp(text, "./", 2) == 0;
    text = is_anchored ? strchr(text, '/') + 1 : text;
    size_t length = without_last_blanks(text);
    if (length == 0)
        return 0;
    struct exclusion *exclusion = calloc(1, sizeof(*exclusion) + length + 1);
    if (exclusion == NULL)
        return error_no_memory(err);
    /* Any other is tried from each folder on anyway, the root included. */
    for (; !is_anchored && length > 3 && strncmp(text, "**/", 3) == 0; length -= 3)
        text += 3;
    exclusion->next = *list;
    exclusion->is_anchored = is_anchored;
    exclusion->needs_folder = text[length - 1] == '/';
    exclusion->flags = strstr(text, "**") != NULL ? 0 : FNM_PATHNAME;
    memcpy(exclusion->pattern, text, length - exclusion->needs_folder);
    *list = exclusion;
    return 0;
}

void exclusions_free(struct exclusion **list)
{
    for (struct exclusion *next = NULL; *list != NULL; *list = next) {
        next = (*list)->next;
        free(*list);
    }
}

static bool matches(const struct exclusion *exclusion, const char *path)
{
    while (fnmatch(exclusion->pattern, path, exclusion->flags) != 0) {
        if (exclusion->is_anchored || (path = strchr(path, '/')) == NULL)
            return false;
        path++;
    }
    return true;
}

bool exclusions_match(const struct exclusion *list, const char *path, bool is_folder)
{
    for (; list != NULL; list = list->next)
        if ((is_folder || !list->needs_folder) && matches(list, path))
            return true;
    return false;
}
