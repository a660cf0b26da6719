/* How much memory this host has, and how much of it this process may pin. */
#pragma once

#include "base/error.h"

uint64_t host_memory_bytes(void);

/* Raises the soft locked-memory limit to the hard one, and checks that `need_bytes` fit in it. */
int host_check_locked_memory(uint64_t need_bytes, struct error *err);
/* Appends the limit and its fix to the error of a registration that failed. */
void host_explain_locked_memory(struct error *err);
