#include "brokerd/common/heap.h"

#include <stdlib.h>

#include "daemon/allocate.h"

static void place(struct heap *heap, struct heap_node *node, size_t at)
{
    heap->nodes[at] = node;
    node->place = at;
}

/* Moves a node up or down from a place that is vacant. */
static void sift(struct heap *heap, struct heap_node *node, size_t at)
{
    for (; at > 1 && heap->nodes[at / 2]->key > node->key; at /= 2)
        place(heap, heap->nodes[at / 2], at);
    for (size_t child = 2 * at; child <= heap->count; at = child, child *= 2) {
        child += child < heap->count && heap->nodes[child + 1]->key < heap->nodes[child]->key;
        if (heap->nodes[child]->key >= node->key)
            break;
        place(heap, heap->nodes[child], at);
    }
    place(heap, node, at);
}

void heap_put(struct heap *heap, struct heap_node *node, uint64_t key)
{
    if (heap->count + 1 >= heap->capacity) {
        heap->capacity = 2 * heap->capacity + 16;
        heap->nodes = reallocate(heap->nodes, heap->capacity, sizeof(struct heap_node *));
    }
    node->key = key;
    sift(heap, node, node->place != 0 ? node->place : ++heap->count);
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (node->place == 0)
        return;
    struct heap_node *last = heap->nodes[heap->count--];
    if (last != node)
        sift(heap, last, node->place);
    node->place = 0;
}

void heap_destroy(struct heap *heap)
{
    free(heap->nodes);
}
