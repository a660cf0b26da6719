/*
 * A mistake of Weir's own ends the process, as a failed assert() does. It is told on standard
 * error, since a sink may keep its lines in the memory that is about to go.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/state.h"

void assert_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: internal error: %s is false\n", file, line, condition);
    abort();
}

void state_move_failed(const struct state_def *table, unsigned from, unsigned to)
{
    fprintf(stderr, "internal error: no move from state \"%s\" to \"%s\"\n", table[from].name,
            table[to].name);
    abort();
}
