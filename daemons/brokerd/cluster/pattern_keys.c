/*
 * This file keeps the broker's table of patterns in step with etcd. A pattern that is dropped keeps
 * its key. So one that is in the table and has none is new to etcd, or was lost there, and is
 * written.
 */
#include "brokerd/cluster/directory_internal.h"
#include "daemon/allocate.h"

struct key_name {
    char text[2 * NAME_BYTES];
};

static struct key_name name_of(const struct pattern *pattern)
{
    struct key_name name;
    text_format(name.text, sizeof(name.text), "%s+%s", pattern->receiver, pattern->text);
    return name;
}

static struct patterns *table_of(const struct directory *directory)
{
    return directory->first->setup.patterns;
}

static bool is_stored_as(const struct directory *directory, const char *name, bool is_kept)
{
    return json_object_get(json_object_get(directory->patterns, name), "kept") ==
           json_boolean(is_kept);
}

void pattern_keys_take(struct directory *directory, const char *name,
                       const struct authority_entry *entry)
{
    struct pattern pattern;
    struct error err;
    if (!pattern_parse(&pattern, name))
        return;
    directory->may_write_patterns = true;
    directory_note_change(directory);
    if (entry->value == NULL) {
        json_object_del(directory->patterns, name);
        return;
    }
    bool is_kept = keys_parse_pattern(entry->value);
    if (json_object_set_new(
            directory->patterns, name,
            json_pack("{sb sI}", "kept", is_kept, "revision", (json_int_t)entry->revision)) < 0)
        require_memory(NULL);
    if (json_object_get(directory->pattern_wishes, name) == json_boolean(!is_kept))
        return;
    json_object_del(directory->pattern_wishes, name);
    if (!is_kept)
        patterns_drop(table_of(directory), &pattern);
    else if (patterns_add(table_of(directory), &pattern, &err) < 0)
        diag_error("retention cannot wait for the pattern %s of %s: %s", pattern.text,
                   pattern.receiver, err.text);
}

bool pattern_keys_find_write(struct directory *directory, struct pattern_write *write)
{
    struct pattern_list list;
    void *wish = json_object_iter(directory->pattern_wishes);
    if (wish != NULL) {
        const char *name = json_object_iter_key(wish);
        text_format(write->name, sizeof(write->name), "%s", name);
        write->is_kept = json_is_true(json_object_iter_value(wish));
        write->revision = json_find_count(json_object_get(directory->patterns, name), "revision");
        return true;
    }
    if (!directory->may_write_patterns)
        return false;
    patterns_copy(table_of(directory), &list);
    for (unsigned i = 0; i < list.count; i++) {
        *write = (struct pattern_write){ .is_kept = true };
        memcpy(write->name, name_of(&list.items[i]).text, sizeof(write->name));
        if (json_object_get(directory->patterns, write->name) == NULL)
            return true;
    }
    return directory->may_write_patterns = false;
}

void directory_put_pattern(struct directory *directory, const struct pattern *pattern, bool is_kept)
{
    const struct key_name name = name_of(pattern);
    directory_lock(directory);
    if (is_stored_as(directory, name.text, is_kept))
        json_object_del(directory->pattern_wishes, name.text);
    else if (json_object_set_new(directory->pattern_wishes, name.text, json_boolean(is_kept)) < 0)
        require_memory(NULL);
    directory_note_change(directory);
    directory_unlock(directory);
}

bool directory_has_pattern(struct directory *directory, const struct pattern *pattern, bool is_kept)
{
    const struct key_name name = name_of(pattern);
    directory_lock(directory);
    bool is_stored = is_stored_as(directory, name.text, is_kept) &&
                     json_object_get(directory->pattern_wishes, name.text) == NULL;
    directory_unlock(directory);
    return is_stored;
}
