/*
 * Programs take their memory from here, and exit when there is none. The layers below cannot: they
 * may be running in someone else's process, and return an error.
 */
#pragma once

#include "base/util.h"

/* Zeroed memory for bookkeeping of a bounded size. */
void *allocate(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
void *reallocate(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));

/* For the result of a call that gives NULL when memory has run out. */
void *require_memory(void *memory) __attribute__((returns_nonnull));
