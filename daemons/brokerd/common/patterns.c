#include "brokerd/common/patterns.h"

#include <string.h>

struct pattern pattern_make(const char *receiver, const char *text)
{
    struct pattern pattern = { 0 };
    text_format(pattern.receiver, sizeof(pattern.receiver), "%s", receiver);
    text_format(pattern.text, sizeof(pattern.text), "%s", text);
    return pattern;
}

bool pattern_parse(struct pattern *pattern, const char *name)
{
    char receiver[NAME_BYTES + 1];
    struct error ignored;
    const char *plus = strchr(name, '+');
    if (plus == NULL)
        return false;
    text_format(receiver, sizeof(receiver), "%.*s", (int)(plus - name), name);
    *pattern = pattern_make(receiver, plus + 1);
    return name_check(receiver, &ignored) == 0 && pattern_check(plus + 1, &ignored) == 0;
}

bool pattern_equal(const struct pattern *one, const struct pattern *other)
{
    return strcmp(one->receiver, other->receiver) == 0 && strcmp(one->text, other->text) == 0;
}

static unsigned index_of(const struct pattern_list *list, const struct pattern *pattern)
{
    unsigned index = 0;
    while (index < list->count && !pattern_equal(&list->items[index], pattern))
        index++;
    return index;
}

int patterns_add(struct patterns *patterns, const struct pattern *pattern, struct error *err)
{
    struct pattern_list *list = &patterns->list;
    pthread_mutex_lock(&patterns->lock);
    unsigned index = index_of(list, pattern);
    if (index == list->count && index < PATTERNS_MAX) {
        list->items[list->count++] = *pattern;
        atomic_fetch_add(&patterns->additions, 1);
    }
    pthread_mutex_unlock(&patterns->lock);
    if (index < PATTERNS_MAX)
        return 0;
    return error_set(err, -ERROR_REFUSED,
                     "the broker already keeps %d patterns; \"weir stream patterns\" shows them, "
                     "and \"weir stream forget\" drops one",
                     PATTERNS_MAX);
}

void patterns_drop(struct patterns *patterns, const struct pattern *pattern)
{
    struct pattern_list *list = &patterns->list;
    pthread_mutex_lock(&patterns->lock);
    unsigned index = index_of(list, pattern);
    if (index < list->count)
        list->items[index] = list->items[--list->count];
    pthread_mutex_unlock(&patterns->lock);
}

bool patterns_include(struct patterns *patterns, const struct pattern *pattern)
{
    pthread_mutex_lock(&patterns->lock);
    bool is_included = index_of(&patterns->list, pattern) < patterns->list.count;
    pthread_mutex_unlock(&patterns->lock);
    return is_included;
}

void patterns_copy(struct patterns *patterns, struct pattern_list *copy)
{
    pthread_mutex_lock(&patterns->lock);
    copy->count = patterns->list.count;
    memcpy(copy->items, patterns->list.items, copy->count * sizeof(*copy->items));
    pthread_mutex_unlock(&patterns->lock);
}

bool patterns_find(struct patterns *patterns, const char *receiver, const char *stream,
                   struct pattern *found)
{
    bool is_found = false;
    pthread_mutex_lock(&patterns->lock);
    for (unsigned i = 0; i < patterns->list.count && !is_found; i++) {
        *found = patterns->list.items[i];
        is_found = strcmp(found->receiver, receiver) == 0 && pattern_matches(found->text, stream);
    }
    pthread_mutex_unlock(&patterns->lock);
    return is_found;
}
