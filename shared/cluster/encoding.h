/*
 * This is how etcd's gateway writes things in JSON. Keys and values are in base64, numbers of 64
 * bits are strings, and a field that is zero or empty is left out.
 */
#pragma once

#include "base/json.h"
#include "cluster/authority.h"

/* Each gives NULL when memory has run out, which json_pack() passes on. */
json_t *encode_key(const char *prefix, const char *key);
json_t *encode_text(const char *text);
json_t *encode_number(uint64_t number);
/* The first key after all that have the prefix. */
json_t *encode_prefix_end(const char *prefix);
/* The first key after one that is already encoded. */
json_t *encode_key_after(const char *encoded);

uint64_t decode_number(const json_t *value, const char *path);
/* The caller frees `*text`. */
int decode_text(const json_t *value, const char *path, char **text, struct error *err);

/* Entries that own their texts. */
struct entries {
    struct authority_entry *items;
    size_t count;
    size_t capacity;
};

/* Adds one of etcd's pairs, less the prefix. It leaves out a key that Weir cannot have made. */
int entries_add(struct entries *entries, const char *prefix, const json_t *pair, bool is_deleted,
                struct error *err);
void entries_clear(struct entries *entries);
