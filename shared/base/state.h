/* State machines are tables: each state has a name and the set of states that may follow it. */
#pragma once

#include "base/util.h"

#define TO(state) (1U << (state))

struct state_def {
    const char *name;
    unsigned exits;
};

_Noreturn void state_move_failed(const struct state_def *table, unsigned from, unsigned to);

static inline void state_check_move(const struct state_def *table, unsigned from, unsigned to)
{
    if ((table[from].exits & TO(to)) == 0)
        state_move_failed(table, from, to);
}
