/* How much memory this host has, and how much of it this process may pin. */
#pragma once

#include "base/error.h"

uint64_t host_memory_bytes(void);

/* The soft limit, or UINT64_MAX if this process has none. */
uint64_t host_locked_memory_limit(void);
int host_check_locked_memory(uint64_t need_bytes, struct error *err);
/* Appends the limit and its fix to the error of a registration that failed. */
void host_explain_locked_memory(struct error *err);
