#include "weir/compare/caveats.h"

#include <string.h>

#include "weir/compare/facts.h"
#include "weir/report/table.h"

json_t *caveats_differences(const struct side *a, const struct side *b)
{
    json_t *differences = json_array();
    const char *name = NULL;
    const json_t *values = NULL;
    json_object_foreach(a->facts, name, values) {
        const json_t *others = json_object_get(b->facts, name);
        if (others != NULL && !json_equal(values, others))
            json_array_append_new(differences,
                                  json_pack("{ss so so}", "name", name, "a", fact_describe(values),
                                            "b", fact_describe(others)));
    }
    return differences;
}

static void check_repeats(json_t *warnings, const struct side *side, char letter)
{
    const char *name = NULL;
    const json_t *values = NULL;
    json_object_foreach(side->facts, name, values) {
        json_t *text = fact_describe(values);
        if (json_object_size(values) > 1)
            row_add(warnings, "The results in %c are not true repeats: they differ in %s (%s).",
                    letter, name, json_string_value(text));
        json_decref(text);
    }
    if (side->copy_count > 0)
        row_add(warnings, "%c holds a result more than once. It counts once.", letter);
    if (side->lacks_settings)
        row_add(warnings, "%c does not record its settings, so they may differ too.", letter);
    if (side->lacks_values)
        row_add(
            warnings,
            "%c does not have the figures of each repeat, so it counts as fewer runs than it made.",
            letter);
}

static void check_points(json_t *warnings, const struct side *side, const struct side *other,
                         char letter)
{
    const char *key = NULL;
    const json_t *point = NULL;
    const char *first = NULL;
    size_t count = 0;
    json_object_foreach(side->points, key, point) {
        if (json_find(point, "failure") != NULL)
            row_add(warnings, "%s failed in %c: %s", json_find_text(point, "name"), letter,
                    json_find_text(point, "failure"));
        if (json_object_get(other->points, key) == NULL && count++ == 0)
            first = json_find_text(point, "name");
    }
    if (count > 0)
        row_add(warnings, "%zu point%s only in %c, and left out. The first is %s.", count,
                count == 1 ? " is" : "s are", letter, first);
}

static bool precedes(const struct side *one, const struct side *other)
{
    return one->last_date.text[0] != '\0' &&
           strcmp(one->last_date.text, other->first_date.text) < 0;
}

json_t *caveats_warnings(const struct side *a, const struct side *b)
{
    json_t *warnings = json_array();
    check_repeats(warnings, a, 'A');
    check_repeats(warnings, b, 'B');
    check_points(warnings, a, b, 'A');
    check_points(warnings, b, a, 'B');
    if (precedes(a, b) || precedes(b, a))
        row_add(warnings, "One side was measured after the other, so a change in the host's load "
                          "counts as a difference. Let them take turns.");
    return warnings;
}
