/* How much memory this host has, and how much of it this process may use and pin. */
#pragma once

#include "base/error.h"

uint64_t host_memory_bytes(void);

struct memory_limit {
    uint64_t bytes;
    bool is_cgroups; /* and not the host's */
};

/* The least of the host's memory and the cgroups' limits. `root` is as for cgroups_each(). */
struct memory_limit host_memory_limit(const char *root);

/* The soft limit, or UINT64_MAX if this process has none. */
uint64_t host_locked_memory_limit(void);
int host_check_locked_memory(uint64_t need_bytes, struct error *err);
/* Appends the limit and its fix to the error of a registration that failed. */
void host_explain_locked_memory(struct error *err);
