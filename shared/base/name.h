/* Names of streams and receivers. They become file names, so they cannot leave a folder. */
#pragma once

#include "base/error.h"

#define NAME_BYTES 64 /* with the terminator */

int name_check(const char *name, struct error *err);
/* In a pattern, "*" stands for any characters and "?" for one. A name passes as a pattern too. */
int pattern_check(const char *pattern, struct error *err);
bool pattern_has_wildcard(const char *pattern);
bool pattern_matches(const char *pattern, const char *name);
/* The same on every host and in every version: it travels in a connection's first bytes. */
uint32_t name_hash(const char *name);

/* A random identity, of a stream, a link or a ticket. */
struct id {
    uint64_t words[2];
};

static inline bool id_equal(struct id a, struct id b)
{
    return ((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1])) == 0;
}

static inline bool id_is_zero(struct id id)
{
    return (id.words[0] | id.words[1]) == 0;
}
