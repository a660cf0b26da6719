/* The ofi transport is a module, which is loaded when an address first names it. */
#pragma once

#include "transport/transport.h"

/* Takes "ofi" or "ofi+PROVIDER". */
transport_finder_fn ofi_loader_find;
/* Loads libfabric, and says which of its providers could be used. */
int ofi_loader_describe(char *out, size_t size, struct error *err);
/* Only once a transport has been found. */
const struct group_ops *ofi_loader_group_ops(void);

/*
 * Calls `visit` for each variable that libfabric must find in the environment, with Weir's value
 * for it. One that the user has set keeps the user's value.
 */
void ofi_loader_each_variable(void (*visit)(void *context, const char *name, const char *value),
                              void *context);

/* Those by which a user may choose a fabric's job key. NULL ends the list. */
extern const char *const ofi_job_key_variables[];
