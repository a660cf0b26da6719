#include "payload/dataset/item.h"

#include <stdlib.h>

void item_free(struct item *item)
{
    if (item == NULL)
        return;
    for (struct attribute *next = NULL; item->attributes != NULL; item->attributes = next) {
        next = item->attributes->next;
        free(item->attributes);
    }
    free(item->runs);
    free(item->original);
    free(item);
}
