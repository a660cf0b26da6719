/* A heap keeps nodes, which lie inside their owners, so that the one with the least key is at hand.
 */
#pragma once

#include "base/util.h"

struct heap_node {
    uint64_t key;
    size_t place; /* counted from 1, and 0 while it is in no heap */
};

/* Zeros are an empty one. */
struct heap {
    struct heap_node **nodes;
    size_t count;
    size_t capacity;
};

void heap_destroy(struct heap *heap);
/* Adds a node, or gives one that is there another key. */
void heap_put(struct heap *heap, struct heap_node *node, uint64_t key);
/* Does nothing for a node that is in no heap. */
void heap_remove(struct heap *heap, struct heap_node *node);

static inline struct heap_node *heap_first(const struct heap *heap)
{
    return heap->count > 0 ? heap->nodes[1] : NULL;
}
