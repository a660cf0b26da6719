#include "base/json.h"

#include <string.h>

json_t *json_find(const json_t *value, const char *path)
{
    char key[128];
    for (size_t length = 0; value != NULL && *path != '\0';
         path += length + (path[length] == '.')) {
        length = strcspn(path, ".");
        value = json_object_get(value, text_format(key, sizeof(key), "%.*s", (int)length, path));
    }
    return (json_t *)value;
}

const char *json_find_text(const json_t *value, const char *path)
{
    const char *text = json_string_value(json_find(value, path));
    return text != NULL ? text : "";
}

double json_find_number(const json_t *value, const char *path)
{
    return json_number_value(json_find(value, path));
}

uint64_t json_find_count(const json_t *value, const char *path)
{
    return (uint64_t)json_integer_value(json_find(value, path));
}

void json_merge(json_t *object, json_t *more)
{
    ASSERT(more != NULL);
    json_object_update(object, more);
    json_decref(more);
}

json_t *json_readable(char *text)
{
    json_t *string = json_string(text);
    for (char *at = text; string == NULL && *at != '\0'; at++)
        if ((unsigned char)*at > 127)
            *at = '?';
    return string != NULL ? string : json_string(text);
}
