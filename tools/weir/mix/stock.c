#include "weir/mix/stock.h"

#include <stdlib.h>

#include "daemon/allocate.h"

/* A broker may not have noticed yet that a stream's last receivers have left. */
#define USERS_MAX (RECEIVERS_MAX / 2)

struct place {
    struct shelf *shelf; /* NULL for none */
    size_t index;
};

void stock_add(struct stock *stock, size_t set, struct object *object)
{
    struct shelf *shelf = &stock->sets[set];
    if (shelf->count == shelf->capacity) {
        shelf->capacity = max_u64(64, 2 * shelf->capacity);
        shelf->objects = reallocate(shelf->objects, shelf->capacity, sizeof(struct object *));
    }
    shelf->objects[shelf->count++] = object;
}

static struct place place_of(struct stock *stock, uint64_t sets, size_t index)
{
    struct shelf *shelf = &stock->sets[__builtin_ctzll(sets)];
    while (index >= shelf->count) {
        index -= shelf->count;
        sets &= sets - 1;
        shelf = &stock->sets[__builtin_ctzll(sets)];
    }
    return (struct place){ shelf, index };
}

/* No more objects are in use than there are threads, so the search is short. */
static struct place find(struct stock *stock, uint64_t sets, uint64_t random, unsigned users_max)
{
    size_t count = 0;
    for (uint64_t rest = sets; rest != 0; rest &= rest - 1)
        count += stock->sets[__builtin_ctzll(rest)].count;
    for (size_t i = 0; i < count; i++) {
        struct place place = place_of(stock, sets, (random % count + i) % count);
        if (place.shelf->objects[place.index]->users <= users_max)
            return place;
    }
    return (struct place){ 0 };
}

struct object *stock_borrow(struct stock *stock, uint64_t sets, uint64_t random)
{
    struct place place = find(stock, sets, random, USERS_MAX - 1);
    if (place.shelf == NULL)
        return NULL;
    place.shelf->objects[place.index]->users++;
    return place.shelf->objects[place.index];
}

struct object *stock_take(struct stock *stock, uint64_t sets, uint64_t random)
{
    struct place place = find(stock, sets, random, 0);
    if (place.shelf == NULL)
        return NULL;
    struct object *object = place.shelf->objects[place.index];
    place.shelf->objects[place.index] = place.shelf->objects[--place.shelf->count];
    return object;
}

void stock_destroy(struct stock *stock)
{
    for (struct shelf *shelf = stock->sets; shelf < stock->sets + COUNT_OF(stock->sets); shelf++) {
        for (size_t i = 0; i < shelf->count; i++)
            free(shelf->objects[i]);
        free(shelf->objects);
    }
}
