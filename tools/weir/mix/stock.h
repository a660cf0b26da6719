/* The objects of one host that exist now, in their sets. The caller keeps threads apart. */
#pragma once

#include "weir/mix/object.h"

struct shelf {
    struct object **objects;
    size_t count;
    size_t capacity;
};

struct stock {
    struct shelf sets[MIX_SETS_MAX];
};

/* It takes the object over. */
void stock_add(struct stock *stock, size_t set, struct object *object);
/*
 * Each chooses at random from `sets`, which has a bit for each, and gives NULL if none is free. One
 * that is borrowed cannot be taken until its borrower has lowered `users` again.
 */
struct object *stock_borrow(struct stock *stock, uint64_t sets, uint64_t random);
struct object *stock_take(struct stock *stock, uint64_t sets, uint64_t random);
void stock_destroy(struct stock *stock);
