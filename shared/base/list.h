/* An intrusive circular list. A node that is in no list points to itself. */
#pragma once

#include "base/util.h"

struct list {
    struct list *next;
    struct list *previous;
};

static inline void list_init(struct list *list)
{
    list->next = list;
    list->previous = list;
}

static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

static inline bool list_is_linked(const struct list *node)
{
    return node->next != node;
}

static inline void list_append(struct list *list, struct list *node)
{
    node->next = list;
    node->previous = list->previous;
    list->previous->next = node;
    list->previous = node;
}

static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Moves every node of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

static inline void *list_item(const struct list *list, struct list *node, size_t offset)
{
    return node == list ? NULL : (char *)node - offset;
}

/* Each gives NULL at the end of the list. */
#define LIST_FIRST(list, type, member) \
    ((type *)list_item(list, (list)->next, offsetof(type, member)))
#define LIST_NEXT(list, item, type, member) \
    ((type *)list_item(list, (item)->member.next, offsetof(type, member)))

/* The body may remove the current item, and no other. */
#define LIST_EACH(item, list, type, member)                                         \
    for (type *item = LIST_FIRST(list, type, member), *item##_next = NULL;          \
         item != NULL && (item##_next = LIST_NEXT(list, item, type, member), true); \
         item = item##_next)
