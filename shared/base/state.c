#include "base/state.h"

#include <stdio.h>
#include <stdlib.h>

void state_move_failed(const struct state_def *table, unsigned from, unsigned to)
{
    fprintf(stderr, "internal error: no move from state \"%s\" to \"%s\"\n", table[from].name,
            table[to].name);
    abort();
}
