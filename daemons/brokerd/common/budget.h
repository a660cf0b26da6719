/* The memory that all of a broker's streams may take together. Cores touch it only on admission. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

struct budget {
    const char *name;             /* such as "memory" */
    const char *remedy;           /* how to raise the limit */
    _Atomic uint64_t limit_bytes; /* a reload may take it below what is used */
    _Atomic uint64_t used_bytes;
};

/* `what` is such as "the stream". Fails with ERROR_SHORTAGE. */
int budget_take(struct budget *budget, uint64_t bytes, const char *what, struct error *err);
/* Fails with ERROR_TOO_LARGE if so much could not be taken even with nothing else taken. */
int budget_check_fit(const struct budget *budget, uint64_t bytes, const char *what,
                     struct error *err);
void budget_return(struct budget *budget, uint64_t bytes);
